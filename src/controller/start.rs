//! From a folder and a cluster to a journal: open the log, and recover if the cluster knows more.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_actors::model::balancer::Outline;
use berth_actors::model::{Entry, Name, SystemEvent, World};
use berth_actors::recovery::{self, Start};
use berth_actors::replay;
use berth_actors::runtime::Journal;
use berth_store::{Damage, Error, Log};
use serde_json::Value;

use super::apis;
use crate::api::BalancerStatus;
use crate::cluster::lease::Note;
use crate::cluster::watch::Watch;
use crate::cluster::{BALANCERS, Custom, Kube, NAMESPACES, lenient};

pub type Copies = BTreeMap<Name, Outline>;

/// The UID of `kube-system`.
pub async fn cluster_id(kube: &Kube) -> Result<String> {
    let found = kube
        .get::<Value>(&NAMESPACES, &NAMESPACES.object("", "kube-system"))
        .await
        .with_context(|| apis::unreachable(kube))?;
    Ok(found
        .as_ref()
        .and_then(|found| found["metadata"]["uid"].as_str())
        .context("the cluster has no kube-system")?
        .to_owned())
}

pub struct Store {
    pub log: Log,
    pub world: World,
    damage: Option<Damage>,
}

impl Store {
    /// It blocks.
    pub fn open(data_dir: &Path, cluster: &str) -> Result<Self> {
        let opened = match Log::open(data_dir, cluster) {
            Err(error @ Error::Io { .. }) => bail!("{error}; --data-dir must be a writable folder with free space"),
            opened => opened?,
        };
        let mut world = replay::base(opened.snapshot.as_ref())?;
        opened.records.iter().try_for_each(|record| replay::fold(&mut world, record))?;
        ensure!(
            world.cluster.is_empty() || world.cluster == cluster,
            Error::OtherOwner { path: data_dir.to_owned(), owner: world.cluster, asked: cluster.to_owned() }
        );
        if let Some(Damage { problem, set_aside, .. }) = &opened.damage {
            tracing::warn!(set_aside = %set_aside.display(), "the log is damaged: {problem}");
        }
        Ok(Self { log: opened.log, world, damage: opened.damage })
    }

    /// Why the log is known to be behind, given what the Lease's last holder noted.
    fn doubt(&self, noted: Note) -> Option<String> {
        if let Some(Damage { problem, set_aside, lost_up_to: Some(_) }) = &self.damage {
            return Some(format!("the log was damaged ({problem}); its files are in {}", set_aside.display()));
        }
        let head = noted.head.filter(|head| !self.log.archive().contains(*head))?.seq;
        Some(match self.world.seq {
            0 => format!("the log is missing; the last one had reached record {head}"),
            own => format!("the log is stale: it ends at record {own}, and lacks record {head} that the Lease names"),
        })
    }

    /// Records the start of an epoch, with a recovery if one is needed. It is on disk on return.
    pub async fn begin(self, cluster: &str, epoch: u64, noted: Note, copies: Option<Copies>) -> Result<Begun> {
        let doubt = self.doubt(noted);
        let lost = self.damage.as_ref().and_then(|damage| damage.lost_up_to);
        let stamped = copies.iter().flatten().map(|(_, copy)| copy.stamp.seq);
        let used = stamped.chain(lost).chain(noted.head.map(|head| head.seq)).max().unwrap_or(0);

        let journal = Journal::new(self.log, self.world, epoch, used);
        let start = Start { version: env!("CARGO_PKG_VERSION").to_owned(), cluster: cluster.to_owned(), copies, doubt };
        let mut recovery = None;
        let appended = journal.append(|batch, world| {
            recovery = recovery::begin(world, batch, start);
            if let Some(Damage { problem, lost_up_to: None, .. }) = self.damage {
                batch.note(SystemEvent::HistoryDamaged { problem });
            }
        });
        let (entries, durable) = appended.context("the start was not recorded")?;
        durable.wait().await?;
        Ok(Begun { journal, entries, recovery })
    }
}

pub struct Begun {
    pub journal: Journal,
    pub entries: Vec<Entry>,
    /// Why a recovery was needed, if one was.
    pub recovery: Option<String>,
}

/// The log's backup: what the `Balancer` objects say.
pub async fn read_copies(kube: &Kube, world: &World) -> Result<Copies> {
    let (objects, _) = Watch::new(kube, &BALANCERS)
        .list::<Custom<Value, Value>>()
        .await
        .context("cannot list the Balancer objects")?;
    let mut copies = BTreeMap::new();
    for object in objects {
        let name = Name::from(object.meta.name());
        // Read apart from the object, since a status that cannot be read must not pass for none.
        let status = object.body.ok().and_then(|balancer| balancer.status);
        let outline = status.map(|status| lenient::<BalancerStatus>(status)?.outline());
        let copy = match (outline.transpose(), world.balancers.get(&name)) {
            (Ok(Some(copy)), _) => copy,
            // A crash came between its creation and its first status, so no driver has heard of it.
            (Ok(None), _) => continue,
            (Err(_), Some(known)) => known.outline(),
            (Err(cause), None) => bail!(
                "the log does not know the Balancer {name}, and its status cannot be read: {cause}; mend or delete it"
            ),
        };
        copies.insert(name, copy);
    }
    Ok(copies)
}
