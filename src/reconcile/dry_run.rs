//! A dry run: the real doors and rules on a copy of the log, with every change written down
//! instead of made.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use berth_actors::model::balancer::{Answer, Op, Outcome};
use berth_actors::model::{BalancerEvent as E, Entry, Event, Name, PoolEvent, SystemEvent};
use berth_actors::{Call, Driver};
use berth_store::{Archive, Error};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::{self, EVENTS, Write};
use crate::history::sentence;
use crate::reconcile::queue::Queue;

/// With no work queued, this long without a record means that nothing more will come.
const QUIET: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Verb {
    Adopt,
    Create,
    Update,
    Remove,
    Note,
}

pub struct DryRun {
    lines: Mutex<BTreeSet<(Verb, String)>>,
    /// The balancers that were only pretended to be made, and so cannot be listed.
    pretended: Mutex<BTreeSet<Name>>,
    last_activity: Mutex<Instant>,
    calls_in_flight: AtomicUsize,
    folder: tempfile::TempDir,
}

impl DryRun {
    /// Copies the log in `data_dir`, if there is one. It blocks.
    pub fn new(data_dir: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let backup = folder.path().join("backup");
        if !matches!(Archive::open(data_dir), Err(Error::NotAStore(_))) {
            crate::history::copy_log(data_dir, &mut std::fs::File::create(&backup)?)?;
            berth_store::restore(&backup, folder.path())?;
        }
        Ok(Self {
            lines: Mutex::default(),
            pretended: Mutex::default(),
            last_activity: Mutex::new(Instant::now()),
            calls_in_flight: 0.into(),
            folder,
        })
    }

    pub fn data_dir(&self) -> &Path {
        self.folder.path()
    }

    fn add(&self, verb: Verb, what: String) {
        self.lines.lock().insert((verb, what.replace(char::is_control, " ")));
    }

    pub fn record(&self, entry: &Entry) {
        *self.last_activity.lock() = Instant::now();
        let verb = match &entry.event {
            Event::Balancer(_, E::Adopted { .. } | E::BackendsAdopted { .. } | E::Recovered { copy: Some(_) }) => {
                Verb::Adopt
            }
            Event::Balancer(_, E::ListenerAdopted { .. } | E::TakenOver { .. }) => Verb::Adopt,
            Event::Balancer(_, E::PortGranted { .. }) => Verb::Create,
            Event::Balancer(_, E::AccessChanged { .. }) => Verb::Update,
            Event::Balancer(_, E::PortEmptied { .. }) => Verb::Remove,
            Event::Balancer(_, E::DriverFailed { .. } | E::ListenerRefused { .. } | E::LetGo { .. }) => Verb::Note,
            Event::Pool(_, PoolEvent::Waiting { .. }) | Event::System(SystemEvent::Recovery { .. }) => Verb::Note,
            _ => return,
        };
        self.add(verb, sentence(entry));
    }

    /// The run does not end before this has.
    pub async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> T {
        self.calls_in_flight.fetch_add(1, Ordering::Relaxed);
        let answer = answer.await;
        *self.last_activity.lock() = Instant::now();
        self.calls_in_flight.fetch_sub(1, Ordering::Relaxed);
        answer
    }

    /// Only questions reach the real driver.
    pub async fn call(&self, call: Call, driver: &dyn Driver) -> Outcome {
        let name = &call.balancer.name;
        if call.op == Op::CreateBalancer {
            self.pretended.lock().insert(name.clone());
        }
        let exists = call.balancer.handle.is_some() && !self.pretended.lock().contains(name);
        let verb = match call.op {
            Op::TakeInventory if exists => return driver.execute(call).await,
            Op::TakeInventory | Op::Resolve(..) => None,
            Op::CreateBalancer | Op::CreateListener(_) | Op::Register(..) => Some(Verb::Create),
            Op::UpdateBalancer | Op::UpdateListener(_) => Some(Verb::Update),
            Op::DeleteBalancer | Op::DeleteListener(_) | Op::Deregister(..) => Some(Verb::Remove),
        };
        if let Some(verb) = verb {
            self.add(verb, format!("{name}: {}", call.op));
        }
        let address = call.op.backend().map(|backend| backend.target.to_string());
        Outcome::Done(Answer { address, ..Answer::default() })
    }

    pub fn write(&self, Write { verb, resource, object, is_status, body, .. }: &Write) {
        let namespace = match object.namespace() {
            "" => String::new(),
            namespace => format!("{namespace}/"),
        };
        if **resource == EVENTS {
            if body["type"] == "Warning" {
                let about = &body["involvedObject"];
                let [kind, name, message] =
                    [&about["kind"], &about["name"], &body["message"]].map(|text| text.as_str().unwrap_or_default());
                self.add(Verb::Note, format!("{kind} {namespace}{name}: {message}"));
            }
            return;
        }
        let what = format!("{} {namespace}{}", resource.kind, object.name());
        match verb {
            _ if *is_status => {}
            cluster::Verb::Create => self.add(Verb::Create, what),
            cluster::Verb::Delete { .. } => self.add(Verb::Remove, what),
            _ if body["spec"].is_null() => self.add(Verb::Update, format!("{what} (metadata)")),
            _ => self.add(Verb::Update, format!("{what} (spec)")),
        }
    }

    /// Waits until nothing more happens, and returns the plan.
    pub async fn finish(&self, queue: &Queue) -> String {
        *self.last_activity.lock() = Instant::now();
        while queue.backlog() + self.calls_in_flight.load(Ordering::Relaxed) > 0
            || self.last_activity.lock().elapsed() < QUIET
        {
            tokio::time::sleep(QUIET / 10).await;
        }
        let lines = self.lines.lock();
        let count = |verb| lines.iter().filter(|(found, _)| *found == verb).count();
        let [adopt, create, update, remove] = [Verb::Adopt, Verb::Create, Verb::Update, Verb::Remove].map(count);
        let plan: String = lines.iter().map(|(verb, what)| format!("{verb:<6}  {what}\n")).collect();
        format!(
            "{plan}Dry run: {adopt} to adopt, {create} to create, {update} to update, {remove} to remove. Nothing was changed.\n"
        )
    }
}
