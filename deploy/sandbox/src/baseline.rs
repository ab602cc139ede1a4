//! Takes a control plane back to an earlier state, which costs far less than starting another.
//!
//! It deletes in etcd itself. So it misses no kind, and no finalizer or webhook can hold an object back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use k8s_openapi::ByteString;

use crate::etcd::{Entry, Etcd};
use crate::{ControlPlane, wait_for};

const CRDS: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/";
const NAMESPACES: &str = "/registry/namespaces/";
const NODE_PORTS: &str = "/registry/ranges/servicenodeports";
const OWN_SERVICE: &str = "/registry/services/specs/default/kubernetes";
const OWN_LEASE: &str = "/registry/leases/kube-system/apiserver-";
const API_SERVICES: &str = "/registry/apiregistration.k8s.io/apiservices/";
/// The API server goes on applying these for a while after they are deleted, and does not say for how long.
const ADMISSION: [&str; 4] = [
    "/registry/mutatingadmissionpolic",
    "/registry/mutatingwebhookconfigurations/",
    "/registry/validatingadmissionpolic",
    "/registry/validatingwebhookconfigurations/",
];

/// The objects that a control plane had at one moment.
pub struct Baseline {
    revisions: BTreeMap<String, u64>,
    crd_groups: BTreeSet<String>,
    /// By key, the values that are written back: the namespaces, and which node ports are taken.
    values: BTreeMap<String, ByteString>,
}

impl Baseline {
    /// Records the objects that `plane` has now.
    pub async fn record(plane: &ControlPlane) -> Result<Self> {
        let etcd = Etcd::at(plane.etcd_url())?;
        wait_for("the API server to make its own objects", async || {
            let entries = etcd.entries().await?;
            let crd_groups = crd_groups(&entries);
            let revisions: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.key, entry.revision)).collect();
            ensure!(revisions.contains_key(OWN_SERVICE), "its Service is missing");
            let mut values = BTreeMap::from([(NODE_PORTS.to_owned(), etcd.get(NODE_PORTS).await?)]);
            for key in revisions.keys().filter(|key| key.starts_with(NAMESPACES)) {
                values.insert(key.clone(), etcd.get(key).await?);
            }
            Ok(Self { revisions, crd_groups, values })
        })
        .await
    }

    /// Deletes every object that was made since, frees the node ports, and undoes changes to namespaces. Nothing else
    /// may be writing to `plane`. It may be called in another runtime than the one that started `plane`.
    ///
    /// It fails if that would not undo everything: if a process was signalled, another recorded object was changed
    /// or deleted, or admission was added. The API server's own metrics keep counting.
    pub async fn restore(&self, plane: &mut ControlPlane) -> Result<()> {
        ensure!(plane.processes().all(|process| process.is_undisturbed()), "a process has ended or was signalled");
        plane.stop_controllers();
        plane.reconnect().await?;

        let etcd = Etcd::at(plane.etcd_url())?;
        let found = etcd.entries().await?;
        self.check_restorable(&found)?;
        self.delete_added(&etcd, &found).await?;
        for group in crd_groups(&found).difference(&self.crd_groups) {
            wait_until_unserved(plane, group).await?;
        }
        // The API server may have finished a request meanwhile, or have made an APIService again.
        wait_for("the added objects to stay deleted", async || {
            let left = etcd.entries().await?;
            let Some(late) = left.iter().find(|entry| self.is_added(entry)) else { return Ok(()) };
            self.delete_added(&etcd, &left).await?;
            bail!("{} has appeared", late.key)
        })
        .await?;
        for (key, value) in &self.values {
            etcd.put(key, value).await?;
        }
        Ok(())
    }

    fn is_added(&self, entry: &Entry) -> bool {
        !self.revisions.contains_key(&entry.key) && !self.is_kept_by_api_server(&entry.key)
    }

    /// It writes its Lease, and an APIService named `VERSION.GROUP` for each CRD, when it sees fit.
    fn is_kept_by_api_server(&self, key: &str) -> bool {
        key.starts_with(OWN_LEASE) || group_in(key, API_SERVICES).is_some_and(|group| self.crd_groups.contains(group))
    }

    fn check_restorable(&self, found: &[Entry]) -> Result<()> {
        let revisions: BTreeMap<_, _> = found.iter().map(|entry| (&entry.key, entry.revision)).collect();
        for (key, recorded) in &self.revisions {
            let may_change = self.values.contains_key(key) || self.is_kept_by_api_server(key);
            ensure!(may_change || revisions.get(key) == Some(recorded), "{key} was changed or deleted");
        }
        for Entry { key, .. } in found.iter().filter(|entry| self.is_added(entry)) {
            ensure!(!ADMISSION.iter().any(|prefix| key.starts_with(prefix)), "{key} configures admission");
        }
        Ok(())
    }

    async fn delete_added(&self, etcd: &Etcd, found: &[Entry]) -> Result<()> {
        // Backwards, so that a Service goes before its IPAddress, which the API server would make again.
        for run in found.rsplit(|entry| !self.is_added(entry)) {
            if let (Some(first), Some(last)) = (run.first(), run.last()) {
                etcd.delete(&first.key, &last.key).await?;
            }
        }
        Ok(())
    }
}

/// The group in the key of a CRD or an APIService, which follows the first dot of its name.
fn group_in<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    let (_, group) = key.strip_prefix(prefix)?.split_once('.')?;
    Some(group)
}

fn crd_groups(entries: &[Entry]) -> BTreeSet<String> {
    entries.iter().filter_map(|entry| group_in(&entry.key, CRDS)).map(str::to_owned).collect()
}

async fn wait_until_unserved(plane: &ControlPlane, group: &str) -> Result<()> {
    wait_for(&format!("the API group {group} to go"), async || {
        let request = http::Request::get(format!("/apis/{group}")).body(Vec::new())?;
        match plane.client().request_text(request).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => bail!("it is still served"),
        }
    })
    .await
}
