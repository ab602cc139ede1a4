//! The one task that writes a balancer's Service and slices. It makes a round of writes for each batch
//! of calls, and for each change that a watch reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::Call;
use berth_actors::model::balancer::Outcome;
use berth_actors::model::{Balancer, ListenerKey, Name, Repair};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::answers::{self, Answers, Verdict};
use super::arrivals::Arrivals;
use super::confirmations::{self, Confirmations};
use super::dead_ends::DeadEnds;
use super::handover::Handover;
use super::namespace::Namespace;
use super::port::Port;
use super::scope::{AtRest, Scope};
use super::trials::Trials;
use super::view::BalancerView;
use super::writer::{Allowed, Writer, Written};
use crate::cluster::{BALANCERS, SERVICES};
use crate::support::{Backoff, Pace};

/// A round of writes can call for the next, as when a new Service needs its status. More in a row is a fight.
const MAX_ROUNDS: usize = 6;
/// If another controller undoes each repair, Berth slows down to this.
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);
const REPAIR_BURST: u32 = 10;
/// A status that is emptied so often within this time is no accident.
const STATUS_FIGHT: (usize, Duration) = (3, Duration::from_secs(600));
/// A failure can end just by growing old, which no watch reports.
const FAILURE_RECHECK: Duration = Duration::from_secs(60);

pub enum Message {
    Call(Call, oneshot::Sender<Outcome>),
    /// Something has changed, in the cluster or in the pool.
    Look,
}

struct Waiting {
    call: Call,
    reply: oneshot::Sender<Outcome>,
    since: Instant,
    /// The nodes whose agents have applied it.
    confirmed: BTreeSet<String>,
}

impl Waiting {
    fn answer(self, outcome: Outcome) {
        // Its caller may have ended with the process.
        let _ = self.reply.send(outcome);
    }
}

/// What the log learns only from an inventory.
#[derive(PartialEq)]
struct InventorySummary {
    failure: Option<String>,
    address: Option<String>,
    foreign: Vec<ListenerKey>,
    /// The ports whose backends cannot be put back.
    unwritten: Vec<Port>,
}

pub struct Reconciler {
    namespace: Arc<Namespace>,
    balancer: Name,
    waiting: Vec<Waiting>,
    next_look: Option<Instant>,
    backoff: Backoff,
    repairs: Pace,
    /// Until when rounds that no call asks for are put off.
    rests_until: Instant,
    dead_ends: DeadEnds,
    trials: Trials,
    handover: Handover,
    arrivals: Arrivals,
    /// When its status was put back lately.
    status_repairs: Vec<Instant>,
    /// As it was when the log last heard of it.
    reported: Option<InventorySummary>,
    /// The reasons of the provider's warnings that were copied to the `Balancer`.
    warned: BTreeSet<String>,
    /// Whether the log knows that its Service is being made again.
    has_recorded_loss: bool,
    /// Set if the last round left nothing to do.
    at_rest: Option<AtRest>,
}

impl Reconciler {
    pub fn new(namespace: Arc<Namespace>, balancer: Name) -> Self {
        Self {
            namespace,
            balancer,
            waiting: Vec::new(),
            next_look: None,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(15)),
            repairs: Pace::new(REPAIR_INTERVAL, REPAIR_BURST),
            rests_until: Instant::now(),
            dead_ends: DeadEnds::default(),
            trials: Trials::default(),
            handover: Handover::default(),
            arrivals: Arrivals::default(),
            status_repairs: Vec::new(),
            reported: None,
            warned: BTreeSet::new(),
            has_recorded_loss: false,
            at_rest: None,
        }
    }

    /// Runs until the balancer is gone.
    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        // An endpoint whose pod is not in the cache would be removed.
        if self.namespace.cache_is_complete.subscribe().wait_for(|is_complete| *is_complete).await.is_err() {
            return;
        }
        loop {
            self.receive(&mut messages).await;
            let Some(balancer) = self.namespace.context.balancer(&self.balancer).filter(|balancer| !balancer.gone)
            else {
                return;
            };
            if self.waiting.is_empty() && Instant::now() < self.rests_until {
                self.look_at(self.rests_until);
            } else if let Err(cause) = self.reconcile(balancer).await {
                for waiting in self.waiting.drain(..) {
                    waiting.answer(Outcome::failed(&cause));
                }
            }
        }
    }

    /// Waits for a message or for the next look, and then takes all the messages that are there.
    async fn receive(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) {
        let mut received = Vec::new();
        let receiving = messages.recv_many(&mut received, usize::MAX);
        if let Some(time) = self.next_look.take() {
            // Running out of time only means that the look is due.
            let _ = tokio::time::timeout_at(time, receiving).await;
        } else {
            receiving.await;
        }
        for message in received {
            if let Message::Call(call, reply) = message {
                self.waiting.push(Waiting { call, reply, since: Instant::now(), confirmed: BTreeSet::new() });
            }
        }
    }

    fn look_at(&mut self, time: Instant) {
        self.next_look = Some(self.next_look.map_or(time, |other| other.min(time)));
    }

    async fn reconcile(&mut self, balancer: Arc<Balancer>) -> Result<(), String> {
        let at_rest = self.at_rest.take();
        let mut view = BalancerView::of(&self.namespace, balancer.clone())?;
        let mut written = Written::default();
        let mut writes = 0;
        let has_ended_dead_end = self.dead_ends.end_those_due();
        let calls = self.waiting.iter().map(|waiting| &waiting.call);
        let scope = at_rest.and_then(|at_rest| at_rest.scope(&view, calls, self.dead_ends.ports()));
        let mut scope = scope.unwrap_or(Scope::Everything);
        self.dead_ends.follow(&view, &scope);
        self.trials.follow(&mut view);
        self.arrivals.follow(&view);
        for _ in 0..MAX_ROUNDS {
            if scope.is_everything() {
                self.handover.follow(&view);
            }
            let allowed = Allowed::by(self.waiting.iter().map(|waiting| &waiting.call));
            let admitted = self.admit(&view, &allowed);
            let ask = view.spec.preset().signals.ask(&view.found);
            written = self.write_round(&view, &scope, allowed, &admitted).await;
            writes += written.writes;
            let after =
                (written.writes > 0).then(|| BalancerView::of(&self.namespace, balancer.clone())).transpose()?;
            self.trials.begin(&admitted, ask, &view, after.as_ref().unwrap_or(&view));
            let is_idle = written.is_complete() && self.trials.is_idle() && self.handover.next_look().is_none();
            if is_idle {
                self.at_rest = AtRest::after(&view, &written.slice_versions, after.as_ref().unwrap_or(&view));
            }
            if self.at_rest.is_none() {
                scope = Scope::Everything;
            }
            if let Some(mut after) = after {
                // What the provider says now is left to the next look, whose writes can follow it.
                after.provider_error = view.provider_error;
                view = after;
                self.dead_ends.follow(&view, &scope);
            }
            if !written.is_unfinished {
                break;
            }
        }
        let end_of_error = view.provider_error.as_ref().and_then(|error| error.event).map(|(_, end)| end);
        let looks = [self.dead_ends.next_end(), self.trials.next_look(), self.handover.next_look(), end_of_error];
        for time in looks.into_iter().flatten() {
            self.look_at(time);
        }
        written.complaint = self.complaint(&view);
        if writes > 0 && self.waiting.is_empty() && !has_ended_dead_end {
            self.rests_until = Instant::now() + self.repairs.take_turn();
        }
        if written.is_complete() {
            self.backoff.reset();
        } else {
            let pause = self.backoff.next_pause();
            self.look_at(Instant::now() + pause);
        }
        if written.is_unfinished {
            return Err(format!("something else keeps changing the Service {} or its EndpointSlices", view.name));
        }
        self.answer(&view, &written).await;
        if scope.is_everything() {
            self.request_inventory_if_changed(&view, &written);
        }
        self.copy_warnings(&view).await;
        Ok(())
    }

    /// The new ports that this round may add.
    fn admit(&self, view: &BalancerView, allowed: &Allowed) -> BTreeSet<Port> {
        if allowed.opens.is_empty() || view.obstacle(self.namespace.name()).is_some() {
            return BTreeSet::new();
        }
        let can_open = |port: &Port| {
            let listener = view.balancer.listeners.get(&port.key());
            view.spec.serves(port.protocol) && listener.is_some_and(|it| it.is_live() && view.refusal(it).is_none())
        };
        self.trials.admit(&allowed.opens.iter().copied().filter(can_open).collect())
    }

    fn complaint(&mut self, view: &BalancerView) -> Option<String> {
        let (most, within) = STATUS_FIGHT;
        self.status_repairs.retain(|at| at.elapsed() < within);
        (self.status_repairs.len() >= most).then(|| {
            format!(
                "something keeps emptying the status of the Service {}, which cuts its ports each time; on k3s, \
                 turn ServiceLB off or use provider k3s",
                view.name
            )
        })
    }

    async fn write_round(
        &mut self,
        view: &BalancerView,
        scope: &Scope,
        allowed: Allowed,
        admitted: &BTreeSet<Port>,
    ) -> Written {
        let namespace = self.namespace.clone();
        let service = SERVICES.object(namespace.name(), &view.name);
        let record = |repair| namespace.context.record_repair(&view.balancer, repair);
        // Beforehand, since it may cost money.
        if !std::mem::replace(&mut self.has_recorded_loss, view.has_lost_service()) && view.has_lost_service() {
            record(Repair::ServiceMadeAgain(service.clone())).await;
        }
        let Self { dead_ends, trials, handover, .. } = self;
        let written = Writer {
            namespace: &namespace,
            view,
            scope,
            allowed,
            dead_ends,
            trials,
            handover,
            admitted,
            dead_end: Default::default(),
        }
        .run()
        .await;
        self.status_repairs.extend(written.has_repaired_status.then(Instant::now));
        if written.has_repaired_service {
            record(Repair::ServicePutBack(service)).await;
        }
        if !written.repaired_ports.is_empty() {
            record(Repair::BackendsPutBack(written.repaired_ports.iter().map(|port| port.key()).collect())).await;
        }
        written
    }

    async fn answer(&mut self, view: &BalancerView, written: &Written) {
        let namespace = self.namespace.clone();
        let needs_agents = self.waiting.iter().any(|waiting| confirmations::is_needed_for(view, &waiting.call));
        let confirmations =
            &if needs_agents { Confirmations::gather(&namespace, view).await } else { Confirmations::default() };
        let agents = &view.spec.agent.then(|| namespace.agents());
        for mut waiting in std::mem::take(&mut self.waiting) {
            let Self { dead_ends, trials, arrivals, .. } = self;
            let mut answers =
                Answers { namespace: &namespace, view, written, dead_ends, trials, arrivals, agents, confirmations };
            match answers.to(&waiting.call, waiting.since, &mut waiting.confirmed) {
                Verdict::Answer(outcome) => waiting.answer(outcome),
                Verdict::Hold(until) => {
                    self.look_at(until);
                    self.waiting.push(waiting);
                }
            }
        }
    }

    /// Asks for an inventory at once, if that would tell the log something new.
    fn request_inventory_if_changed(&mut self, view: &BalancerView, written: &Written) {
        let balancer = &view.balancer;
        if balancer.handle.is_none() {
            return;
        }
        let summary = InventorySummary {
            failure: answers::failure(&self.namespace, view, written),
            address: view.address(),
            foreign: view.foreign().into_keys().map(Port::key).collect(),
            unwritten: written.slice_errors.keys().copied().collect(),
        };
        if summary.failure.is_some() {
            self.at_rest = None;
            self.look_at(Instant::now() + FAILURE_RECHECK);
        }
        let reported = self.reported.get_or_insert_with(|| InventorySummary {
            failure: balancer.failure.as_ref().map(|failure| failure.message.clone()),
            address: balancer.address.clone(),
            foreign: balancer.foreign.keys().cloned().collect(),
            unwritten: Vec::new(),
        });
        if *reported != summary {
            *reported = summary;
            self.namespace.context.list_again(&self.balancer);
        }
    }

    /// Copies to the `Balancer` the provider's warnings that are no errors, and so show in no condition.
    async fn copy_warnings(&mut self, view: &BalancerView) {
        let object = BALANCERS.object("", &self.balancer);
        if self.namespace.context.objects().balancers.get(&object).is_none() {
            return;
        }
        let signals = view.spec.preset().signals;
        for event in view.found.events.iter().chain(&view.found.target_events).filter_map(|event| event.get()) {
            // Those from before this start were copied then.
            let is_new = event.time.zip(self.namespace.in_use_since.get()).is_none_or(|(time, since)| time >= *since);
            if signals.is_remark(event) && is_new && self.warned.insert(event.reason.clone()) {
                let message = format!("{} {}: {}", event.kind, event.name, event.message);
                self.namespace.context.warn(&object, &event.reason, &message).await;
            }
        }
    }
}
