//! What to tell each call, once the writes are done.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_actors::Call;
use berth_actors::model::balancer::{Answer, BackendKey, FailureKind, Listener, Op, Outcome};
use berth_actors::model::{Attributes, Millis, Protocol};
use tokio::time::Instant;

use super::arrivals::Arrivals;
use super::confirmations::{self, Confirmations};
use super::dead_ends::DeadEnds;
use super::namespace::Namespace;
use super::port::Port;
use super::settings;
use super::trials::{Standing, Trials};
use super::view::BalancerView;
use super::writer::Written;
use crate::cluster::agents::{Agents, name_nodes};
use crate::support::now;

/// A cloud can take minutes. After this long, waiting is shown as a failure, and goes on.
const ADDRESS_PATIENCE: Millis = 120_000;
/// How long a call is held for an answer from the provider before it is told to come back.
const HOLD: Duration = Duration::from_secs(10);
/// No watch tells of what the agents do.
const AGENT_LOOK: Duration = Duration::from_millis(250);

pub enum Verdict {
    Answer(Outcome),
    /// Look again at this time, or when something changes.
    Hold(Instant),
}

pub struct Answers<'a> {
    pub namespace: &'a Namespace,
    /// As the writes have left it.
    pub view: &'a BalancerView,
    pub written: &'a Written,
    pub dead_ends: &'a DeadEnds,
    pub trials: &'a mut Trials,
    pub arrivals: &'a mut Arrivals,
    /// Set if they carry the ports.
    pub agents: &'a Option<Agents>,
    pub confirmations: &'a Confirmations,
}

fn done(answer: Answer) -> Result<Verdict, String> {
    Ok(Verdict::Answer(Outcome::Done(answer)))
}

/// Holds a call that came at `since`, and in the end says that the work goes on.
fn wait(since: Instant, message: String) -> Result<Verdict, String> {
    wait_until(since + HOLD, since, message)
}

/// The same, with another look at `time`.
fn wait_until(time: Instant, since: Instant, message: String) -> Result<Verdict, String> {
    if since.elapsed() < HOLD {
        return Ok(Verdict::Hold(time.min(since + HOLD)));
    }
    Ok(Verdict::Answer(Outcome::Running { message, retry_after: None }))
}

impl Answers<'_> {
    /// `confirmed` has the nodes whose agents are known to have applied the call.
    pub fn to(&mut self, call: &Call, since: Instant, confirmed: &mut BTreeSet<String>) -> Verdict {
        let verdict = match &call.op {
            Op::CreateBalancer => self.created(since),
            Op::DeleteBalancer => self.deleted(since),
            Op::TakeInventory => Ok(Verdict::Answer(inventory(self.namespace, self.view, self.written))),
            Op::UpdateBalancer | Op::Resolve(..) => done(Answer::default()),
            Op::CreateListener(_) => self.with_listener(call, |it, port, listener| it.opened(port, listener, since)),
            Op::UpdateListener(_) => self.with_listener(call, |it, _, listener| it.configured(listener)),
            Op::Register(_, backend) => {
                self.with_listener(call, |it, port, listener| it.registered(port, listener, backend, since))
            }
            Op::Deregister(key, _) => {
                self.check_slices(key.as_ref().and_then(Port::of)).and_then(|()| done(Answer::default()))
            }
            Op::DeleteListener(key) => self.closed(Port::of(key)),
        };
        let verdict = match verdict {
            Ok(done @ Verdict::Answer(Outcome::Done(_))) => {
                self.wait_for_agents(call, since, confirmed).unwrap_or(Ok(done))
            }
            other => other,
        };
        verdict.unwrap_or_else(|message| Verdict::Answer(Outcome::failed(message)))
    }

    /// `None` unless some node may still have rules that the call ends.
    fn wait_for_agents(
        &self,
        call: &Call,
        since: Instant,
        confirmed: &mut BTreeSet<String>,
    ) -> Option<Result<Verdict, String>> {
        let key = call.op.listener().filter(|_| confirmations::is_needed_for(self.view, call))?;
        let live = self.view.balancer.listeners.get(key).filter(|listener| listener.is_live());
        let behind = self.confirmations.behind(
            Port::of(key)?,
            live.map(|it| &it.grant.desired.settings.source_ranges),
            confirmed,
        );
        let complaint = format!("no agent on {} has confirmed the change", name_nodes(behind.iter().copied()));
        let verdict =
            if since.elapsed() < HOLD { Ok(Verdict::Hold(Instant::now() + AGENT_LOOK)) } else { Err(complaint) };
        (!behind.is_empty()).then_some(verdict)
    }

    fn with_listener(
        &mut self,
        call: &Call,
        answer: impl FnOnce(&mut Self, Port, &Listener) -> Result<Verdict, String>,
    ) -> Result<Verdict, String> {
        let key = call.op.listener().ok_or("the call names no listener")?;
        let port =
            Port::of(key).ok_or_else(|| format!("a Service has TCP and UDP ports, and no {} rules", key.protocol))?;
        let view = self.view;
        match view.balancer.listeners.get(key).filter(|listener| listener.is_live()) {
            Some(listener) => match self.view.refusal(listener) {
                Some(refusal) => Ok(Verdict::Answer(Outcome::Refused(refusal))),
                None => answer(self, port, listener),
            },
            // It was released meanwhile, and its removal is the next call.
            None => Ok(Verdict::Answer(Outcome::Running {
                message: "the port is being released".into(),
                retry_after: None,
            })),
        }
    }

    fn check_service(&self) -> Result<(), String> {
        check_written(self.namespace, self.view, &self.written.service_error)
    }

    fn check_slices(&self, port: Option<Port>) -> Result<(), String> {
        match port.and_then(|port| self.written.slice_errors.get(&port)) {
            Some(error) => Err(format!("cannot write its EndpointSlice: {error}")),
            None => Ok(()),
        }
    }

    fn created(&self, since: Instant) -> Result<Verdict, String> {
        self.check_service()?;
        if let Some(obstacle) = self.view.obstacle(self.namespace.name()) {
            return Err(obstacle);
        }
        let Some(address) = self.view.address() else {
            let waiting = format!("the Service {}/{} has no address yet", self.namespace.name(), self.view.name);
            let is_late = self.view.service().is_some_and(|(meta, _)| now() - meta.created > ADDRESS_PATIENCE);
            if is_late {
                return Err(format!("{waiting}; check that something serves its class, or use provider static"));
            }
            return wait(since, waiting);
        };
        let mut handle = Attributes::from([("id".to_owned(), self.view.name.clone())]);
        handle.extend(self.view.requested_address().map(|requested| ("address".to_owned(), requested)));
        done(Answer { handle, address: Some(address), ..Answer::default() })
    }

    /// It costs money until the provider has let go of it.
    fn deleted(&self, since: Instant) -> Result<Verdict, String> {
        self.check_service()?;
        if self.view.service().is_none() {
            return done(Answer::default());
        }
        match &self.view.provider_error {
            Some(error) => Err(error.message.clone()),
            None => wait(since, format!("the provider has yet to release the Service {}", self.view.name)),
        }
    }

    fn opened(&mut self, port: Port, listener: &Listener, since: Instant) -> Result<Verdict, String> {
        if !self.view.spec.serves(port.protocol) {
            return Err(format!("the pool's protocols leave out {}", port.protocol));
        }
        let configured = self.configured(listener)?;
        if let Some(obstacle) = self.view.obstacle(self.namespace.name()) {
            return Err(obstacle);
        }
        if !self.view.has_port(port) {
            check_written(self.namespace, self.view, &self.written.opening_error)?;
        } else if listener.is_open() {
            return Ok(configured);
        }
        match self.trials.judge(self.view, port) {
            Standing::Taken => self.view.doubt_of_protocol(port).map_or(Ok(configured), Err),
            Standing::Refused(cause, retrial) => {
                let retry_after = Millis::try_from(retrial.saturating_duration_since(Instant::now()).as_millis()).ok();
                Ok(Verdict::Answer(Outcome::Failed {
                    kind: FailureKind::Other,
                    message: taken_off(&cause),
                    retry_after,
                }))
            }
            Standing::Undecided(time) => match self.trials.last_failure(port) {
                Some(cause) if since.elapsed() >= HOLD => Err(taken_off(cause)),
                _ => wait_until(time, since, "the provider has yet to take the port".into()),
            },
        }
    }

    fn configured(&self, listener: &Listener) -> Result<Verdict, String> {
        self.check_service()?;
        let unenforced = settings::unenforced(
            &self.view.balancer.spec.every_port,
            self.view.spec.agent,
            &listener.grant.desired.settings,
        );
        done(Answer { unenforced, ..Answer::default() })
    }

    fn registered(
        &mut self,
        port: Port,
        listener: &Listener,
        key: &BackendKey,
        since: Instant,
    ) -> Result<Verdict, String> {
        let view = self.view;
        if view.service().is_none() {
            return Err(view.obstacle(self.namespace.name()).unwrap_or_default());
        }
        self.check_slices(Some(port))?;
        let (socket, endpoint) = view.endpoint(&key.target, &self.namespace.context.objects())?;
        if view.admits_too_many() && !view.listed(port).contains_key(&socket) {
            self.check_service()?;
            return wait(since, "the Service has yet to take its source ranges".into());
        }
        let preset = view.spec.preset();
        if preset.merges_slices && !view.listed(port).contains_key(&socket) {
            self.check_slices(self.written.slice_errors.keys().next().copied())?;
        }
        // Such a provider sends both halves of a pair where the TCP one leads.
        if preset.registration.is_some() && port.protocol == Protocol::Udp {
            let mut others = view.listed(port.other_half()).into_keys();
            if let Some(other) = others.find(|other| other.ip() == socket.ip() && other.port() != socket.port()) {
                return Err(format!("the provider leads TCP and UDP of one number to one port of a pod, here {other}"));
            }
        }
        let is_new = listener.backends.wanted.get(key).is_some_and(|backend| !backend.spec.terminating);
        if let (Some(agents), Some(node), true) = (self.agents, &endpoint.node_name, is_new)
            && !agents.is_ready_on(node)
        {
            return wait_until(Instant::now() + 4 * AGENT_LOOK, since, format!("there is no ready agent on {node}"));
        }
        match self.arrivals.end_of_wait(view, port, key).filter(|_| is_new) {
            Some(end) => wait_until(end, since, "the provider is given time to register it".into()),
            None => done(Answer::default()),
        }
    }

    fn closed(&self, port: Option<Port>) -> Result<Verdict, String> {
        self.check_slices(port)?;
        if let Some(end) = port.and_then(|port| self.dead_ends.end_of(port)) {
            return Ok(Verdict::Hold(end));
        }
        if port.is_some_and(|port| self.view.has_port(port)) {
            self.check_service()?;
        }
        done(Answer::default())
    }
}

fn taken_off(cause: &str) -> String {
    format!("{cause}; Berth keeps this port off the Service, and tries it again later")
}

fn check_written(namespace: &Namespace, view: &BalancerView, error: &Option<String>) -> Result<(), String> {
    match error {
        Some(error) => Err(format!("cannot write the Service {}/{}: {error}", namespace.name(), view.name)),
        None => Ok(()),
    }
}

/// What is wrong with the balancer as a whole, after these writes.
pub fn failure(namespace: &Namespace, view: &BalancerView, written: &Written) -> Option<String> {
    check_written(namespace, view, &written.service_error)
        .err()
        .or_else(|| view.failure(namespace.name()))
        .or(written.complaint.clone())
}

pub fn inventory(namespace: &Namespace, view: &BalancerView, written: &Written) -> Outcome {
    match failure(namespace, view, written) {
        Some(failure) => Outcome::failed(failure),
        None => Outcome::Done(Answer { inventory: Some(view.inventory()), ..Answer::default() }),
    }
}
