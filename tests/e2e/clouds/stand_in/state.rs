//! What a stand-in knows. Tests read it, and change it as a person or the cloud's controller would.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde_json::Value;

use super::{Cloud, Exchange};

/// The time since 1970. On the rig, only this clock is the same for the test and for Berth.
pub(super) fn clock() -> Duration {
    Duration::from_millis(berth_actors::runtime::now().unsigned_abs())
}

pub struct Account {
    pub cloud: Cloud,
    pub key_id: String,
    pub key_secret: String,
    pub token: Option<String>,
    pub limits: Limits,
    pub instances: Vec<Instance>,
    /// CVM ids by primary IP. They are in every VPC.
    pub machines: BTreeMap<String, String>,
    /// Huawei's and Tencent's public IPs: their addresses by id.
    pub public_ips: BTreeMap<String, String>,
    /// The ids of Huawei's backend groups, which outlive their listeners.
    pub backend_groups: BTreeSet<String>,
    pub exchanges: Vec<Exchange>,
    pub(super) tasks: BTreeMap<String, Task>,
    faults: Vec<(String, Fault)>,
    recent: BTreeMap<String, VecDeque<Duration>>,
    last_id: u32,
}

pub struct Limits {
    pub instances: usize,
    pub listeners: usize,
    pub rules: usize,
    pub targets_per_rule: usize,
    pub calls_per_second: usize,
    /// The most that one page holds, whatever is asked for.
    pub page: usize,
    pub creation_time: Duration,
    /// How long a write holds its instance's lock, and stays invisible.
    pub task_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request is carried out, and the connection breaks.
    LoseReply,
    /// The request is carried out, and a proxy answers with a page of its own.
    Garble,
    /// It is refused with this code, in a message that quotes its body.
    Refuse(&'static str),
    Throttle,
    /// Tencent takes it, and its task fails.
    FailTask,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub address: String,
    pub is_public: bool,
    pub tags: BTreeMap<String, String>,
    pub listeners: Vec<Listener>,
    /// The request that created it. Alibaba's has only strings.
    pub request: Value,
    pub is_protected: bool,
    /// The cloud has stopped it, as for an unpaid bill.
    pub is_locked: bool,
    /// Huawei's class.
    pub is_dedicated: bool,
    /// The id of the public IP that is bound to it.
    pub public_ip: Option<String>,
    pub(super) ready_at: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Listener {
    pub id: String,
    /// Alibaba calls it the description.
    pub name: String,
    /// In upper case.
    pub protocol: String,
    pub port: u16,
    /// Its other fields, in the cloud's words.
    pub settings: Value,
    pub rules: Vec<Rule>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub id: String,
    pub domain: String,
    pub url: String,
    pub settings: Value,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub ip: String,
    pub port: u16,
    pub weight: u8,
    /// Set if it was registered as a CVM.
    pub machine: Option<String>,
}

pub(super) struct Task {
    pub instance: String,
    pub ends: Duration,
    pub fails: bool,
    /// What the instance holds once the task ends.
    pub listeners: Option<Vec<Listener>>,
}

impl Instance {
    pub fn listener(&self, protocol: &str, port: u16) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.protocol == protocol && listener.port == port)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready_at <= clock()
    }
}

impl Account {
    pub(super) fn new(cloud: Cloud) -> Self {
        let instances = match cloud {
            Cloud::Tencent => 100,
            Cloud::Alibaba => 30,
            Cloud::Huawei => 50,
        };
        let limits = Limits {
            instances,
            listeners: 50,
            rules: 50,
            targets_per_rule: 100,
            calls_per_second: 20,
            page: 100,
            creation_time: Duration::from_millis(150),
            task_time: Duration::from_millis(30),
        };
        let (key_id, key_secret) = ("dummy-key-id".into(), "dummy-key-secret".into());
        let (instances, machines, public_ips, exchanges, tasks, faults, recent) = Default::default();
        let (token, last_id) = (None, 0);
        Self {
            cloud,
            key_id,
            key_secret,
            token,
            limits,
            instances,
            machines,
            public_ips,
            backend_groups: BTreeSet::new(),
            exchanges,
            tasks,
            faults,
            recent,
            last_id,
        }
    }

    /// Keeps its ids apart from every other account's, as a real cloud's are.
    pub fn use_own_ids(&mut self) {
        // Counted by thread, so that no other test changes a seed's run.
        thread_local!(static ACCOUNTS: Cell<u32> = const { Cell::new(0) });
        ACCOUNTS.set(ACCOUNTS.get() + 1);
        self.last_id = ACCOUNTS.get() * 1000;
    }

    /// Adds a public instance that is ready and has no marks.
    pub fn add_instance(&mut self, name: &str) -> &mut Instance {
        let id = self.new_id("lb");
        self.instances.push(Instance {
            id,
            name: name.into(),
            address: format!("198.18.{}.{}", self.last_id / 250 % 250, self.last_id % 250 + 1),
            is_public: true,
            tags: BTreeMap::new(),
            listeners: Vec::new(),
            request: Value::Null,
            is_protected: false,
            is_locked: false,
            is_dedicated: false,
            public_ip: None,
            ready_at: clock(),
        });
        self.instances.last_mut().unwrap()
    }

    /// Adds a listener that has no mark.
    pub fn add_listener(&mut self, instance: &str, protocol: &str, port: u16) -> &mut Listener {
        let (id, name, protocol) = (self.new_id("lbl"), "by-hand".into(), protocol.into());
        let listeners = &mut self.instance(instance).listeners;
        listeners.push(Listener { id, name, protocol, port, ..Listener::default() });
        listeners.last_mut().unwrap()
    }

    /// Adds a rule to the listener on `port`.
    pub fn add_rule(&mut self, instance: &str, port: u16, domain: &str, url: &str) -> &mut Rule {
        let rule = Rule { id: self.new_id("loc"), domain: domain.into(), url: url.into(), ..Rule::default() };
        let listener = self.instance(instance).listeners.iter_mut().find(|listener| listener.port == port).unwrap();
        listener.rules.push(rule);
        listener.rules.last_mut().unwrap()
    }

    pub fn instance(&mut self, id: &str) -> &mut Instance {
        self.instances.iter_mut().find(|instance| instance.id == id).expect("no such instance")
    }

    /// Spoils the next call of `action`. Repeat it for more.
    pub fn inject(&mut self, action: &str, fault: Fault) {
        self.faults.push((action.into(), fault));
    }

    /// How many writes have come, refused ones included.
    pub fn writes(&self) -> usize {
        self.exchanges.iter().filter(|exchange| exchange.is_write()).count()
    }

    pub fn calls(&self, action: &str) -> usize {
        self.exchanges.iter().filter(|exchange| exchange.action == action).count()
    }

    /// The codes of all errors so far.
    pub fn refusals(&self) -> Vec<&'static str> {
        self.exchanges.iter().filter_map(|exchange| exchange.refusal).collect()
    }

    pub(super) fn new_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}-{:08}", self.last_id)
    }

    /// Adds an instance that takes a while to get ready.
    pub(super) fn order(&mut self, name: &str, tags: BTreeMap<String, String>, request: Value) -> &mut Instance {
        let ready_at = clock() + self.limits.creation_time;
        let instance = self.add_instance(name);
        (instance.tags, instance.request, instance.ready_at) = (tags, request, ready_at);
        instance
    }

    pub(super) fn request_id(&self) -> String {
        format!("request-{}", self.exchanges.len())
    }

    pub(super) fn take_fault(&mut self, action: &str) -> Option<Fault> {
        let index = self.faults.iter().position(|(spoiled, _)| spoiled == action)?;
        Some(self.faults.remove(index).1)
    }

    pub(super) fn is_over_rate(&mut self, action: &str) -> bool {
        let recent = self.recent.entry(action.into()).or_default();
        recent.retain(|time| clock() < *time + Duration::from_secs(1));
        let is_over = recent.len() >= self.limits.calls_per_second;
        recent.extend((!is_over).then(clock));
        is_over
    }

    pub(super) fn finish_tasks(&mut self) {
        let now = clock();
        for task in self.tasks.values_mut().filter(|task| task.ends <= now) {
            if let Some(listeners) = task.listeners.take()
                && let Some(instance) = self.instances.iter_mut().find(|instance| instance.id == task.instance)
            {
                instance.listeners = listeners;
            }
        }
    }
}
