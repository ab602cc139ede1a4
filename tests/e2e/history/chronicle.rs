//! Writes a log with the real router and cores, on a clock that the caller sets. The benchmark uses it too.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{
    BackendSpec, BackendSpecs, Batch, DesiredPort, Entry, Meta, Millis, ObjectRef, Owner, Pool, PortRules,
};
use berth_actors::model::{Protocol, RULES_VERSION, Request, Seen, SourceRanges, Stream, SystemEvent, Target, World};
use berth_actors::{
    Call, Core, Desired, DesiredBackends, DesiredClaim, DesiredPool, Driver, Mail, Outbox, Outside, POOL_KIND, Pacing,
    Router, State,
};
use berth_store::{Log, Snapshot};
use futures::future::BoxFuture;

fn seen(what: String) -> Seen {
    Seen { what: what.into(), manager: Some("helm".into()) }
}

pub fn object(service: &str) -> ObjectRef {
    let (namespace, name) = service.split_once('/').unwrap_or(("default", service));
    ObjectRef::new("service", namespace, name)
}

pub fn listed() -> Desired {
    Desired::Listed([POOL_KIND, "service", "portclaim", "loadbalancer", "backendgroup"].map(String::from).into())
}

/// A pool without a cooldown, so that a port can change hands at once.
pub fn pool(name: &str, max_balancers: u32, max_listeners: u32) -> Desired {
    let rules = PortRules { max_listeners, cooldown: 0, ..PortRules::default() };
    let spec = PoolSpec { create_max: Some(max_balancers), rules, ..PoolSpec::default() };
    Desired::Pool(
        name.into(),
        Some(DesiredPool::Spec(Arc::new(spec))),
        seen(format!("balancerpool/{name} was created")),
    )
}

/// Pod `N` of a Service is `NAME-N`, at 10.0.0.0 + N.
pub fn pods(service: &ObjectRef, numbers: &[u16]) -> Arc<BackendSpecs> {
    let target = |number: &u16| Target::Pod {
        pod: ObjectRef::new("pod", service.namespace(), &format!("{}-{number}", service.name())),
        uid: format!("pod-{number}").into(),
        ip: format!("10.0.{}.{}", number / 256, number % 256).into(),
        port: 8080,
        protocol: Protocol::Tcp,
    };
    Arc::new(numbers.iter().map(|number| (Arc::new(target(number)), BackendSpec::default())).collect())
}

/// The Service `NAMESPACE/NAME`, whose UID is `uid-NAME`.
pub fn service(name: &str, pool: &str, ports: &[u16], pod_numbers: &[u16]) -> Desired {
    let claim = object(name);
    let owner = Owner { claim: claim.clone(), uid: format!("uid-{}", claim.name()), target: None };
    let ports: Vec<_> = ports.iter().map(|port| DesiredPort::new(*port, Protocol::Tcp)).collect();
    let members = pods(&claim, pod_numbers);
    let backends =
        ports.iter().map(|port| DesiredBackends { pool: pool.into(), port: port.clone(), wanted: members.clone() });
    let backends = backends.collect();
    let desired = DesiredClaim {
        requests: vec![(pool.into(), Arc::new(Request::new(owner, 0, ports)))],
        backends,
        ..DesiredClaim::default()
    };
    Desired::Claim(claim.clone(), Some(desired), seen(format!("{claim} was applied")))
}

/// With exactly the numbers that it wants, so that it takes them even after another owner.
pub fn exactly(mut desired: Desired) -> Desired {
    if let Desired::Claim(_, Some(claim), _) = &mut desired {
        let asked = claim.requests.iter_mut().flat_map(|(_, request)| &mut Arc::make_mut(request).ports);
        for port in asked.chain(claim.backends.iter_mut().map(|behind| &mut behind.port)) {
            port.exact = Some(port.wanted.port);
        }
    }
    desired
}

/// A hand-written `PortClaim`, `NAME-port`, for the Service `NAMESPACE/NAME`.
pub fn claim_for(name: &str, pool: &str, port: u16) -> Desired {
    let target = object(name);
    let claim = ObjectRef::new("portclaim", target.namespace(), &format!("{}-port", target.name()));
    let (port, members) = (DesiredPort::new(port, Protocol::Tcp), pods(&target, &[1]));
    let backends = vec![DesiredBackends { pool: pool.into(), port: port.clone(), wanted: members }];
    let owner = Owner { claim: claim.clone(), uid: format!("uid-{}", claim.name()), target: Some(target) };
    let requests = vec![(pool.into(), Arc::new(Request::new(owner, 0, vec![port])))];
    Desired::Claim(
        claim.clone(),
        Some(DesiredClaim { requests, backends, ..DesiredClaim::default() }),
        seen(format!("{claim} was applied")),
    )
}

/// The claim, open only to `ranges`.
pub fn restricted(mut desired: Desired, ranges: &str) -> Desired {
    if let Desired::Claim(_, Some(DesiredClaim { requests, backends, .. }), _) = &mut desired {
        for port in
            Arc::make_mut(&mut requests[0].1).ports.iter_mut().chain(backends.iter_mut().map(|each| &mut each.port))
        {
            port.settings.source_ranges = ranges.parse().unwrap_or_else(|_| SourceRanges::nobody());
        }
    }
    desired
}

pub fn deleted(name: &str) -> Desired {
    Desired::Claim(object(name), None, seen(format!("{} was deleted", object(name))))
}

/// A driver's answer. Balancer `games-N` is at 203.0.113.N; with `failure`, no listener can be made.
pub fn drive(call: &Call, failure: Option<&str>) -> Outcome {
    let name = &call.balancer.name;
    let network = if name.starts_with("games") { "203.0.113" } else { "198.51.100" };
    let address = match (&call.op, failure) {
        (Op::CreateListener(_), Some(message)) => return Outcome::failed(message),
        (Op::CreateBalancer, _) => Some(format!("{network}.{}", Pool::number_of(name))),
        (Op::Resolve(_, holder), _) => match &*holder.target {
            Target::Pod { ip, port, .. } => Some(format!("{ip}:{port}")),
            other => Some(other.to_string()),
        },
        _ => None,
    };
    Outcome::Done(Answer { handle: [("id".into(), format!("lb-{name}"))].into(), address, ..Answer::default() })
}

struct Scripted;

impl Driver for Scripted {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing { inventory_every: None, ..Pacing::default() }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        Box::pin(std::future::ready(drive(&call, None)))
    }
}

pub struct Chronicle {
    pub log: Log,
    pub world: World,
    pub now: Millis,
    pub failure: Option<&'static str>,
    /// With it, no backend can be registered.
    pub backend_failure: Option<&'static str>,
    /// Changes entries on their way to the log.
    pub forge: fn(&mut Entry),
    router: Router,
    cores: BTreeMap<Stream, Core>,
}

impl Chronicle {
    pub fn begin(data_dir: &Path, now: Millis) -> Result<Self> {
        let (log, (world, router, cores)) = (Log::open(data_dir, "cluster")?.log, Default::default());
        let mut chronicle =
            Self { log, world, now, failure: None, backend_failure: None, forge: |_| {}, router, cores };
        chronicle.start_with_rules(RULES_VERSION);
        chronicle.desire([listed()]);
        Ok(chronicle)
    }

    pub fn start_with_rules(&mut self, rules: u32) {
        let mut batch = self.batch();
        batch.note(SystemEvent::Started {
            version: env!("CARGO_PKG_VERSION").into(),
            rules,
            cluster: "cluster".into(),
            leader: None,
            build: None,
        });
        self.append(&batch.entries);
    }

    /// Runs the actors until nothing is left to do. Each commit takes a millisecond.
    pub fn desire(&mut self, desired: impl IntoIterator<Item = Desired>) {
        let mut outbox = Outbox::default();
        desired.into_iter().for_each(|one| self.router.set_desired(one, &mut outbox));
        let mut queue = VecDeque::from_iter(outbox.0);
        while let Some((stream, mail)) = queue.pop_front() {
            let fresh = || State::of(&stream, &self.world).map(|state| Core::new(state, 1));
            let Some(mut core) = self.cores.remove(&stream).or_else(fresh) else { continue };
            mail.into_iter().for_each(|mail| core.receive(mail));
            while let Some(outbox) = self.take_turn(&mut core) {
                queue.extend(outbox.0);
            }
            self.cores.insert(stream, core);
        }
    }

    fn take_turn(&mut self, core: &mut Core) -> Option<Outbox> {
        let (mut batch, mut outbox) = (self.batch(), Outbox::default());
        core.decide(
            &mut batch,
            &Outside { steady: self.now, driver: &Scripted, recorded: &self.world, tip: &self.world },
        );
        if !batch.entries.is_empty() {
            self.append(&batch.entries);
            let commit = core.committed(batch.entries);
            if let State::Balancer(balancer) = &commit.state {
                core.receive(Mail::Published(balancer.stamp));
            }
            self.router.committed(&commit, &mut outbox);
            return Some(outbox);
        }
        for call in core.calls(|balancer| Scripted.pacing(&balancer.spec), self.now) {
            let outcome = match (&call.op, self.backend_failure) {
                (Op::Register(..), Some(message)) => Outcome::failed(message),
                _ => drive(&call, self.failure),
            };
            core.answer(call, outcome);
        }
        core.has_mail().then_some(outbox)
    }

    fn batch(&self) -> Batch {
        Batch::new(Meta { epoch: 1, seq: self.world.seq + 1, time: self.now, nonce: self.world.seq })
    }

    fn append(&mut self, entries: &[Entry]) {
        let record = |entry: &Entry| {
            self.world.apply(&entry.event, entry.meta);
            let mut entry = entry.clone();
            (self.forge)(&mut entry);
            entry.to_record()
        };
        drop(self.log.append(entries.iter().map(record).collect()));
        self.now += 1;
    }

    pub async fn snapshot(&self) -> Result<()> {
        let link = self.log.seal().wait().await?;
        Ok(self.log.save_snapshot(&Snapshot { link, time: self.world.time, state: self.world.to_snapshot() })?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.log.close().wait().await?)
    }
}
