//! What to tell each call, once a pass has been made.

use std::time::{Duration, Instant};

use berth_actors::Call;
use berth_actors::model::balancer::{Answer, Listener, Op, Outcome};
use berth_actors::model::{Attributes, Millis, Target};

use super::pass::Results;
use super::port::Port;
use super::site::Site;
use super::situation::{RANGES_ARE_SHARED, Situation};
use crate::support::now;

/// A cloud can take minutes. After this long, waiting is shown as a failure, and goes on.
const ADDRESS_PATIENCE: Millis = 120_000;
/// How long a call is held for news from the provider before it is told to come back.
const HOLD: Duration = Duration::from_secs(10);

pub enum Verdict {
    Answer(Outcome),
    /// Look again at this time, or when something changes.
    Hold(Instant),
}

pub struct Answers<'a> {
    pub site: &'a Site,
    /// As the pass has left it.
    pub now: &'a Situation,
    pub results: &'a Results,
}

fn done(answer: Answer) -> Result<Verdict, String> {
    Ok(Verdict::Answer(Outcome::Done(answer)))
}

/// Holds a call that came at `since`, and in the end says that the work goes on.
fn wait(since: Instant, message: String) -> Result<Verdict, String> {
    match since.elapsed() < HOLD {
        true => Ok(Verdict::Hold(since + HOLD)),
        false => Ok(Verdict::Answer(Outcome::Running { message, retry_after: None })),
    }
}

impl Answers<'_> {
    /// `added` is when the call's port was put on the Service, if that took a write.
    pub fn to(&self, call: &Call, since: Instant, added: Option<Instant>) -> Verdict {
        let verdict = match &call.op {
            Op::CreateBalancer => self.created(since),
            Op::DeleteBalancer => self.deleted(since),
            Op::TakeInventory => Ok(Verdict::Answer(survey(self.site, self.now, self.results))),
            Op::UpdateBalancer | Op::Resolve(..) => done(Answer::default()),
            Op::CreateListener(_) => {
                self.with_listener(call, |port, listener| self.opened(port, listener, since, added))
            }
            Op::UpdateListener(_) => self.with_listener(call, |_, listener| self.configured(listener)),
            Op::Register(_, holder) => {
                self.with_listener(call, |port, listener| self.registered(port, listener, &holder.target))
            }
            Op::Deregister(key, _) => {
                self.check_slices(key.as_ref().and_then(Port::of)).and_then(|()| done(Answer::default()))
            }
            Op::DeleteListener(key) => self.closed(Port::of(key)),
        };
        verdict.unwrap_or_else(|message| Verdict::Answer(Outcome::failed(message)))
    }

    fn with_listener(
        &self,
        call: &Call,
        answer: impl FnOnce(Port, &Listener) -> Result<Verdict, String>,
    ) -> Result<Verdict, String> {
        let key = call.op.listener().ok_or("the call names no listener")?;
        let port =
            Port::of(key).ok_or_else(|| format!("a Service has TCP and UDP ports, and no {} rules", key.protocol))?;
        match self.now.balancer.listeners.get(key).filter(|listener| listener.is_live()) {
            Some(listener) => answer(port, listener),
            // It was released meanwhile, and its removal is the next call.
            None => Ok(Verdict::Answer(Outcome::Running {
                message: "the port is being released".into(),
                retry_after: None,
            })),
        }
    }

    fn check_service(&self) -> Result<(), String> {
        check_written(self.site, self.now, &self.results.service_error)
    }

    fn check_slices(&self, port: Option<Port>) -> Result<(), String> {
        match port.and_then(|port| self.results.slice_errors.get(&port)) {
            Some(error) => Err(format!("cannot write its EndpointSlice: {error}")),
            None => Ok(()),
        }
    }

    fn created(&self, since: Instant) -> Result<Verdict, String> {
        self.check_service()?;
        if let Some(obstacle) = self.now.obstacle(self.site.namespace()) {
            return Err(obstacle);
        }
        let Some(address) = self.now.address() else {
            let waiting = format!("the Service {}/{} has no address yet", self.site.namespace(), self.now.name);
            let is_late = self.now.service().is_some_and(|(meta, _)| now() - meta.created > ADDRESS_PATIENCE);
            return match is_late {
                true => Err(format!("{waiting}; check that something serves its class, or use provider static")),
                false => wait(since, waiting),
            };
        };
        let mut handle = Attributes::from([("id".to_owned(), self.now.name.clone())]);
        handle.extend(self.now.asked_address().map(|asked| ("address".to_owned(), asked)));
        done(Answer { handle, address: Some(address), ..Answer::default() })
    }

    /// It costs money until the provider has let go of it.
    fn deleted(&self, since: Instant) -> Result<Verdict, String> {
        self.check_service()?;
        if self.now.service().is_none() {
            return done(Answer::default());
        }
        match self.now.spec.preset().signals.error(&self.now.found, now()) {
            Some(error) => Err(error),
            None => wait(since, format!("the provider has yet to release the Service {}", self.now.name)),
        }
    }

    fn opened(
        &self,
        port: Port,
        listener: &Listener,
        since: Instant,
        added: Option<Instant>,
    ) -> Result<Verdict, String> {
        if !self.now.spec.serves(port.protocol) {
            return Err(format!("the pool's protocols leave out {}", port.protocol));
        }
        let configured = self.configured(listener)?;
        if let Some(obstacle) = self.now.obstacle(self.site.namespace()) {
            return Err(obstacle);
        }
        if !self.now.has_port(port) {
            check_written(self.site, self.now, &self.results.opening_error)?;
            return wait(since, "the Service has yet to take the port".into());
        }
        let quiet_until = added.map(|added| self.now.spec.preset().signals.objects_until(&self.now.found, added));
        Ok(quiet_until.filter(|until| *until > Instant::now()).map_or(configured, Verdict::Hold))
    }

    fn configured(&self, listener: &Listener) -> Result<Verdict, String> {
        if !self.now.honours(listener) {
            return Err(RANGES_ARE_SHARED.into());
        }
        self.check_service()?;
        done(Answer {
            unenforced: super::settings::unenforced(
                &self.now.balancer.spec.every_port,
                &listener.grant.desired.settings,
            ),
            ..Answer::default()
        })
    }

    fn registered(&self, port: Port, listener: &Listener, target: &Target) -> Result<Verdict, String> {
        if !self.now.honours(listener) {
            return Err(RANGES_ARE_SHARED.into());
        } else if self.now.service().is_none() {
            return Err(self.now.obstacle(self.site.namespace()).unwrap_or_default());
        }
        self.check_slices(Some(port))?;
        self.now.endpoint(target, &self.site.context.objects())?;
        done(Answer::default())
    }

    fn closed(&self, port: Option<Port>) -> Result<Verdict, String> {
        self.check_slices(port)?;
        if port.is_some_and(|port| self.now.has_port(port)) {
            self.check_service()?;
        }
        done(Answer::default())
    }
}

fn check_written(site: &Site, now: &Situation, error: &Option<String>) -> Result<(), String> {
    match error {
        Some(error) => Err(format!("cannot write the Service {}/{}: {error}", site.namespace(), now.name)),
        None => Ok(()),
    }
}

/// What is wrong with the balancer as a whole, after a pass with these results.
pub fn trouble(site: &Site, now: &Situation, results: &Results) -> Option<String> {
    check_written(site, now, &results.service_error).err().or_else(|| now.trouble(site.namespace()))
}

pub fn survey(site: &Site, now: &Situation, results: &Results) -> Outcome {
    match trouble(site, now, results) {
        Some(trouble) => Outcome::failed(trouble),
        None => Outcome::Done(Answer { inventory: Some(now.inventory()), ..Answer::default() }),
    }
}
