//! Finds pools, balancers and ports by name, address or number. What matches whole comes first.

use anyhow::Result;
use berth_actors::model::{self, ObjectRef, Seq, Target, tag};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::problem::{MAX_PROBLEMS, Problem, combine};
use super::served::Served;
use super::standalone::Standalone;
use super::state::{Balancer, Pool, Port};
use super::tenure::Tenure;
use super::{Question, Reader};
use crate::history::time::Moment;

const MAX_HITS: usize = 100;
/// Former owners are looked for among this many of the last tenures.
const MAX_TENURES_SEARCHED: usize = 50_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub text: String,
    #[serde(default)]
    pub at: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Hits {
    pub pools: Vec<Pool>,
    pub balancers: Vec<Balancer>,
    pub balancer_count: usize,
    pub ports: Vec<Port>,
    pub port_count: usize,
    /// What waits or fails, of the objects that match.
    pub waiting: Vec<Problem>,
    pub waiting_count: usize,
    /// The newest ended tenures of owners that match, unless a present one matches whole.
    pub former: Vec<Tenure>,
    /// Why the answer may not be true.
    pub notes: Vec<String>,
}

/// How well something matches. The better one sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Whole,
    Part,
}

/// What was typed, in lower case.
struct Needle {
    text: String,
    port: Option<u16>,
}

impl Question for Search {
    const NAME: &str = "search";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Hits;

    fn answer(&self, reader: &Reader) -> Result<Hits> {
        let world = reader.world(self.at)?;
        let needle = Needle::new(&self.text);

        let pools = ranked(world.pools.values(), |pool| needle.fit_name(&format!("pool/{}", pool.name)));
        let balancers = ranked(world.balancers.values(), |balancer| needle.fit_balancer(balancer));
        let served = world.balancers.values().flat_map(|balancer| Served::all(balancer));
        let ports = ranked(served, |served| needle.fit_port(served));
        let fit = |problem: &Problem| problem.objects().filter_map(|name| needle.fit_name(name)).min();
        // Filtered first, or a claim's known problem would be folded into its balancer's, which does not match.
        let mut in_model = Problem::all_in_model(&world);
        in_model.retain(|problem| fit(problem).is_some());
        let mut waiting = ranked(combine(in_model, reader.known_problems(self.at, &world)?), fit);
        let waiting_count = waiting.len();
        waiting.truncate(MAX_PROBLEMS);

        let is_found = needle.port.is_some() || ports.first().is_some_and(|it| needle.fit_port(it) == Some(Fit::Whole));
        let former = if is_found { Vec::new() } else { former_tenures(reader, &needle, world.seq)? };

        Ok(Hits {
            pools: Pool::all(pools.into_iter().take(MAX_HITS).map(|pool| &**pool), &world, reader)?,
            balancers: balancers.iter().take(MAX_HITS).map(|balancer| Balancer::of(balancer, true)).collect(),
            balancer_count: balancers.len(),
            ports: ports.iter().take(MAX_HITS).map(Port::held).collect(),
            port_count: ports.len(),
            waiting,
            waiting_count,
            former,
            notes: reader.caveats(world.seq)?,
        })
    }
}

fn former_tenures(reader: &Reader, needle: &Needle, last: Seq) -> Result<Vec<Tenure>> {
    let mut tenures = Vec::new();
    for record in reader.newest(1..=last, &[tag::TENURE.into()], MAX_TENURES_SEARCHED, |_| true)?.iter().rev() {
        tenures.extend(Tenure::ended_by(&replay::decode(record)?.event));
    }
    let fit = |tenure: &Tenure| needle.fit_owner(&tenure.owner, tenure.target.as_deref(), &tenure.uid);
    Ok(ranked(tenures, fit).into_iter().take(MAX_HITS).collect())
}

fn ranked<T>(all: impl IntoIterator<Item = T>, fit: impl Fn(&T) -> Option<Fit>) -> Vec<T> {
    let mut hits: Vec<_> = all.into_iter().filter_map(|item| Some((fit(&item)?, item))).collect();
    hits.sort_by_key(|(fit, _)| *fit);
    hits.into_iter().map(|(_, item)| item).collect()
}

impl Needle {
    fn new(typed: &str) -> Self {
        let mut text = typed.trim().to_lowercase();
        for (alias, kind) in [("svc/", "service/"), ("balancerpool/", "pool/")] {
            if let Some(rest) = text.strip_prefix(alias) {
                text = format!("{kind}{rest}");
            }
        }
        Self { port: text.strip_prefix(':').unwrap_or(&text).parse().ok(), text }
    }

    fn fit(&self, value: &str) -> Option<Fit> {
        let value = value.to_lowercase();
        if value == self.text { Some(Fit::Whole) } else { value.contains(&self.text).then_some(Fit::Part) }
    }

    /// `service/a/lobby` is matched whole by `a/lobby`, `lobby` and `service/lobby`, and by its `PortClaim`'s name.
    fn fit_name(&self, name: &str) -> Option<Fit> {
        let ends_with_text =
            |name: &str| name.strip_suffix(&self.text).is_some_and(|head| head.is_empty() || head.ends_with('/'));
        let is_alias = |object: ObjectRef| {
            let (kind, namespace, name) = (object.kind(), object.namespace(), object.name());
            let of_claim = [format!("portclaim/{namespace}/{kind}-{name}"), format!("portclaim/{kind}-{name}")];
            self.text == format!("{kind}/{name}")
                || matches!(kind, "service" | "pod") && of_claim.iter().any(|claim| ends_with_text(claim))
        };
        // Every alias has one of these in it.
        let may_be_alias = self.text.contains(['/', '-']);
        if ends_with_text(name) || may_be_alias && ObjectRef::parse(name).is_some_and(is_alias) {
            Some(Fit::Whole)
        } else {
            name.contains(&self.text).then_some(Fit::Part)
        }
    }

    fn fit_owner(&self, claim: &str, target: Option<&str>, uid: &str) -> Option<Fit> {
        let by_name = target.into_iter().chain([claim]).filter_map(|name| self.fit_name(name));
        by_name.chain(uid.eq_ignore_ascii_case(&self.text).then_some(Fit::Whole)).min()
    }

    fn fit_balancer(&self, balancer: &model::Balancer) -> Option<Fit> {
        if self.port.is_some() {
            return None;
        }
        let ids = balancer.handle.iter().flat_map(|handle| handle.values());
        let fits = balancer.address.iter().chain(ids).filter_map(|value| self.fit(value));
        fits.chain(self.fit_name(&format!("balancer/{}", balancer.name))).min()
    }

    fn fit_port(&self, served: &Served) -> Option<Fit> {
        let Served { balancer, key, owner, .. } = served;
        if self.port.is_some() {
            let port = key.map(|key| key.port).or_else(|| Standalone::of(balancer)?.port());
            return (port == self.port).then_some(Fit::Whole);
        }
        let mut fits = vec![self.fit_balancer(balancer)];
        if let Some(key) = key {
            let host = balancer.listeners.get(*key).and_then(|listener| listener.grant.placement.host.as_deref());
            fits.push(host.and_then(|host| self.fit(host)));
            for address in [balancer.address.as_deref().unwrap_or_default()].into_iter().chain(host) {
                fits.extend([self.fit(&format!("{address}:{}", key.port)), self.fit(&format!("{address}:{key}"))]);
            }
        }
        fits.push(self.fit_owner(owner.claim.as_str(), owner.target.as_ref().map(ObjectRef::as_str), &owner.uid));
        for backend in served.backends.wanted.keys() {
            fits.push(self.fit_name(backend.claim.as_str()));
            if let Target::Pod { pod, ip, .. } = &*backend.target {
                fits.extend([self.fit_name(pod.as_str()), (**ip == *self.text).then_some(Fit::Whole)]);
            }
        }
        fits.into_iter().flatten().min()
    }
}
