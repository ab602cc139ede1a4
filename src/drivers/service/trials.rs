//! A new port, from when it goes on the Service until the provider has taken it.
//!
//! A provider that cannot serve one port refuses the whole Service, and seldom says which it was. So at an error the
//! ports on trial come off again. Each of them is then tried by itself, and one that fails so fails alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::port::Port;
use super::signals::{Ask, Progress, ProviderError};
use super::view::BalancerView;

/// How long the provider's errors may still be about the ports that have come off.
const AFTERMATH: Duration = Duration::from_secs(15);
const FIRST_RETRIAL: Duration = Duration::from_secs(5);
const LONGEST_RETRIAL: Duration = Duration::from_secs(600);
/// For a port that waits for the trials of others to end.
const NEXT_TURN: Duration = Duration::from_secs(1);
/// For a provider whose status will say.
const NEXT_LOOK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Trials {
    /// Each with the write that added it. `None` if the provider had nothing to do for it.
    running: BTreeMap<Port, Option<Ask>>,
    suspects: BTreeMap<Port, Suspect>,
    /// The error for which ports have come off, and until when no others go on.
    aftermath: Option<(ProviderError, Instant)>,
    /// The resource version of an Event that such ports explain.
    explained: Option<u64>,
    slowest: Option<Duration>,
    /// Since when the Service's status has listed each port on trial.
    listed: BTreeMap<Port, Instant>,
}

struct Suspect {
    /// The id of its grant, since its number may pass to another.
    grant: String,
    cause: String,
    /// How often it has failed by itself.
    strikes: u32,
    retrial: Instant,
}

pub enum Standing {
    Taken,
    /// Look again at this time.
    Undecided(Instant),
    /// It has failed by itself, and is tried again later.
    Refused(String, Instant),
}

impl Trials {
    /// Takes in what the provider has said. The view is left with only an error of the whole balancer's.
    pub fn follow(&mut self, view: &mut BalancerView) {
        let unconfirmed = unconfirmed(view);
        self.follow_grants(view, &unconfirmed);
        for port in self.running.clone().into_keys() {
            if let Some(objection) = view.spec.preset().signals.objection(&view.found, port) {
                self.suspect(port, &unconfirmed, objection, true);
            }
        }
        self.follow_error(view, &unconfirmed);
    }

    /// Forgets the ports that have opened or gone, and finds those that an earlier Berth put on trial.
    fn follow_grants(&mut self, view: &BalancerView, unconfirmed: &BTreeMap<Port, String>) {
        self.running.retain(|port, _| unconfirmed.contains_key(port) && view.has_port(*port));
        self.suspects.retain(|port, suspect| unconfirmed.get(port) == Some(&suspect.grant));
        self.listed.retain(|port, _| self.running.contains_key(port));
        let signals = view.spec.preset().signals;
        for port in unconfirmed.keys().filter(|port| view.has_port(**port) && !self.suspects.contains_key(port)) {
            self.running.entry(*port).or_insert_with(|| signals.unfinished_ask(&view.found));
        }
    }

    /// Blames an error on the ports on trial, if it can be theirs, and then takes it out of the view.
    fn follow_error(&mut self, view: &mut BalancerView, unconfirmed: &BTreeMap<Port, String>) {
        let version = |error: &ProviderError| error.event.map(|(version, _)| version);
        view.provider_error.take_if(|error| version(error).is_some() && version(error) == self.explained);
        let Some(error) = view.provider_error.clone() else {
            self.aftermath = None;
            return;
        };
        let mut blamed: Vec<_> = self.running.keys().copied().filter(|_| error.may_be_a_ports).collect();
        blamed.retain(|port| can_come_off(view, *port));
        if !blamed.is_empty() {
            for port in &blamed {
                self.suspect(*port, unconfirmed, error.message.clone(), blamed.len() == 1);
            }
            self.aftermath = Some((error.clone(), Instant::now() + AFTERMATH));
        }
        match self.aftermath.take_if(|(_, end)| *end <= Instant::now()) {
            // The provider has not failed since, and its word of success may have been dropped.
            Some((first, _)) if version(&first).is_some() && version(&first) == version(&error) => {
                self.explained = version(&error);
                view.provider_error = None;
            }
            _ if self.aftermath.is_some() => view.provider_error = None,
            _ => {}
        }
    }

    fn suspect(&mut self, port: Port, grants: &BTreeMap<Port, String>, cause: String, is_certain: bool) {
        self.running.remove(&port);
        let strikes = self.suspects.get(&port).map_or(0, |suspect| suspect.strikes) + u32::from(is_certain);
        let pause = strikes.checked_sub(1).map_or(Duration::ZERO, |earlier| FIRST_RETRIAL * 4u32.pow(earlier.min(4)));
        let grant = grants.get(&port).cloned().unwrap_or_default();
        let retrial = Instant::now() + pause.min(LONGEST_RETRIAL);
        self.suspects.insert(port, Suspect { grant, cause, strikes, retrial });
    }

    /// Those of the `wanted` ports that may go on the Service now.
    pub fn admit(&self, wanted: &BTreeSet<Port>) -> BTreeSet<Port> {
        let is_retrying = self.running.keys().any(|port| self.suspects.contains_key(port));
        if self.aftermath.is_some() || is_retrying {
            return BTreeSet::new();
        }
        let is_fresh = |port: &&Port| !self.suspects.contains_key(port) && !self.running.contains_key(port);
        let fresh: BTreeSet<_> = wanted.iter().filter(is_fresh).copied().collect();
        if !fresh.is_empty() || !self.running.is_empty() {
            return fresh;
        }
        let due = self.suspects.iter().filter(|(port, it)| wanted.contains(port) && it.retrial <= Instant::now());
        due.min_by_key(|(_, suspect)| suspect.strikes).map(|(port, _)| *port).into_iter().collect()
    }

    /// Takes in a round of writes, which began with `ask` and was allowed to add `admitted`.
    pub fn begin(&mut self, admitted: &BTreeSet<Port>, ask: Ask, before: &BalancerView, after: &BalancerView) {
        for port in admitted.iter().filter(|port| after.has_port(**port)) {
            self.running.insert(*port, (!before.has_port(*port)).then_some(ask));
        }
        // No port may open under the old list.
        if before.listed_ranges() != after.listed_ranges() {
            self.running.values_mut().for_each(|trial| *trial = Some(ask));
        }
    }

    pub fn is_running(&self, port: Port) -> bool {
        self.running.contains_key(&port)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.suspects.is_empty() && self.aftermath.is_none()
    }

    /// Whether a port has come off the Service, or is about to.
    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// When something changes here although the provider says nothing.
    pub fn next_look(&self) -> Option<Instant> {
        self.aftermath.as_ref().map(|(_, end)| *end)
    }

    /// Ends the port's trial if the provider has taken it.
    pub fn judge(&mut self, view: &BalancerView, port: Port) -> Standing {
        let now = Instant::now();
        let decided = match self.running.get(&port) {
            Some(ask) => ask.map_or(now, |ask| self.decided_at(view, port, ask)),
            None => {
                return match self.suspects.get(&port) {
                    Some(it) if it.strikes > 0 && it.retrial > now => Standing::Refused(it.cause.clone(), it.retrial),
                    _ => Standing::Undecided(now + NEXT_TURN),
                };
            }
        };
        if decided > Instant::now() {
            return Standing::Undecided(decided);
        }
        // It stays on the Service until the log has it.
        self.running.insert(port, None);
        self.suspects.remove(&port);
        Standing::Taken
    }

    /// Why the port failed last, if it has failed by itself.
    pub fn last_failure(&self, port: Port) -> Option<&str> {
        self.suspects.get(&port).filter(|suspect| suspect.strikes > 0).map(|suspect| suspect.cause.as_str())
    }

    fn decided_at(&mut self, view: &BalancerView, port: Port, ask: Ask) -> Instant {
        let preset = view.spec.preset();
        let service = view.service().map(|(_, service)| service);
        let progress = match preset.signals.progress(&view.found, ask, self.slowest) {
            Progress::Finished(at) => {
                self.slowest = self.slowest.max(Some(at.saturating_duration_since(ask.at)));
                at
            }
            Progress::Assumed(at) => at,
        };
        match service.filter(|_| preset.lists_ports) {
            // AWS also lists a port that came just as it began on the others, and makes that one next.
            Some(service) if service.status_of(port).is_some() => {
                progress.max(*self.listed.entry(port).or_insert_with(Instant::now) + preset.signals.quiet)
            }
            Some(service) if service.will_list_ports() => Instant::now() + NEXT_LOOK,
            _ => progress,
        }
    }
}

/// The ports that are granted and not yet open, each with the id of its grant.
fn unconfirmed(view: &BalancerView) -> BTreeMap<Port, String> {
    let unfinished = view.balancer.unsettled_listeners().filter(|_| view.balancer.handle.is_some());
    let unopened = unfinished.filter(|(_, listener)| listener.is_live() && listener.grant.handle.is_none());
    unopened.filter_map(|(key, listener)| Some((Port::of(key)?, listener.grant.id.clone()))).collect()
}

/// Whether the Service would be without the port if nobody held it.
fn can_come_off(view: &BalancerView, port: Port) -> bool {
    let is_alone = view.service().is_some_and(|(_, service)| service.ports.len() == 1);
    !(is_alone && port == view.placeholder() || view.spec.declared(&view.balancer.spec.rules).contains(&port))
}
