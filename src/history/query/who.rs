//! Who held an address and port at one moment.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use berth_actors::model::{Attributes, Balancer, Protocol, Seq, Settings, World, balancer, tag};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::standalone::Standalone;
use super::state::{Backend, backends};
use super::tenure::Tenure;
use super::{Point, Question, Reader, Unanswerable};
use crate::history::time::Moment;

struct Endpoint {
    address: String,
    port: u16,
    protocol: Option<Protocol>,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (socket, protocol) = match text.split_once('/') {
            Some((socket, protocol)) => (socket, Some(protocol.parse().ok()?)),
            None => (text, None),
        };
        let (host, port) = socket.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        let address = host.trim_matches(['[', ']']).parse().map_or(host.to_owned(), |ip: IpAddr| ip.to_string());
        Some(Self { address, port: port.parse().ok().filter(|port| *port != 0)?, protocol })
    }

    /// A flow log says TCP for an HTTPS listener, so only the transport has to agree.
    fn matches(&self, tenure: &Tenure) -> bool {
        let transport = tenure.protocol.parse().ok().map(Protocol::transport);
        tenure.port == self.port && self.protocol.is_none_or(|protocol| transport == Some(protocol.transport()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Who {
    /// `ADDRESS:PORT[/PROTOCOL]`
    pub endpoint: String,
    #[serde(default)]
    pub at: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Holders {
    pub endpoint: String,
    pub at: Point,
    /// Several if the number is held for both TCP and UDP, or shared by HTTP routes.
    pub holders: Vec<Holder>,
    /// The tenure that had ended last, and the one that began next.
    pub before: Option<Tenure>,
    pub after: Option<Tenure>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub tenure: Tenure,
    /// `None` where only the tenure has been kept.
    pub backends: Option<Vec<Backend>>,
    /// Who was allowed in. Empty for everyone, and `None` where only the tenure has been kept.
    pub source_ranges: Option<Vec<String>>,
    /// The driver had yet to confirm a change of settings, so earlier ranges may still have held.
    #[serde(default)]
    pub settings_pending: bool,
}

impl Holder {
    fn new(tenure: Tenure, listener: Option<&balancer::Listener>) -> Self {
        Self {
            tenure,
            backends: listener.map(|listener| backends(&listener.backends)),
            source_ranges: listener.map(|listener| listener.grant.desired.settings.source_ranges.to_strings()),
            settings_pending: listener.is_some_and(|listener| listener.grant.outdated),
        }
    }
}

/// Those of a balancer that stands alone, as a tenant typed them for its driver.
fn source_ranges(attributes: &Attributes) -> Vec<String> {
    let ranges = attributes.get(Settings::SOURCE_RANGES).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    ranges.filter(|range| !range.is_empty()).map(str::to_owned).collect()
}

impl Question for Who {
    const NAME: &str = "who";
    type Answer = Holders;

    fn answer(&self, reader: &Reader) -> Result<Holders> {
        let Some(endpoint) = Endpoint::parse(&self.endpoint) else {
            bail!(Unanswerable(format!(
                "{:?} is not ADDRESS:PORT[/PROTOCOL], such as 203.0.113.7:443/TCP",
                self.endpoint
            )));
        };
        let present = reader.world(Moment::Now)?;
        let at = match self.at {
            Moment::Now => Point::of(&present),
            Moment::At(time) => Point { seq: reader.past(self.at)?, time },
            Moment::Record(_) => Point::of(&reader.world(self.at)?),
        };
        let cut = reader.cut()?.filter(|cut| at.seq < cut.seq);
        let notes = match cut {
            Some(_) => Vec::new(),
            None => Vec::from_iter(reader.loss_after(at.seq)?),
        };
        let answer =
            Holders { endpoint: self.endpoint.clone(), at, holders: Vec::new(), before: None, after: None, notes };
        let mut lookup = Lookup {
            reader,
            endpoint: &endpoint,
            moment: self.at,
            present: &present,
            cut,
            is_known: false,
            candidates: Vec::new(),
            answer,
        };
        lookup.read_ended_tenures()?;
        lookup.read_running_tenures();
        lookup.read_standalone_balancers()?;
        if !lookup.is_known {
            let Endpoint { address, port, .. } = &endpoint;
            bail!(Unanswerable(format!("no balancer has the address {address}, and none had port {port} there")));
        }
        lookup.add_candidates()?;
        lookup.finish()
    }
}

/// An answer while it is being gathered.
struct Lookup<'a> {
    reader: &'a Reader,
    endpoint: &'a Endpoint,
    moment: Moment,
    present: &'a World,
    /// Where complete history starts, if the moment is before that.
    cut: Option<Point>,
    /// Whether anything has or had the endpoint's address.
    is_known: bool,
    /// The tenures whose times span the moment.
    candidates: Vec<Tenure>,
    answer: Holders,
}

impl Lookup<'_> {
    fn is_about_present(&self) -> bool {
        self.answer.at.seq == self.present.seq
    }

    /// Sorts a tenure into those before, at and after the moment. `had_ended` is as of the moment.
    fn consider(&mut self, tenure: Tenure, had_ended: bool) {
        if !self.endpoint.matches(&tenure) {
            return;
        }
        if had_ended {
            self.answer.before = Some(tenure);
        } else if self.moment == Moment::Now || tenure.granted <= self.answer.at.time {
            self.candidates.push(tenure);
        } else if self.answer.after.as_ref().is_none_or(|next| tenure.granted < next.granted) {
            self.answer.after = Some(tenure);
        }
    }

    fn read_ended_tenures(&mut self) -> Result<()> {
        let tags = [tag::endpoint(&self.endpoint.address, self.endpoint.port)];
        self.reader.scan(1..=Seq::MAX, &tags, |record| {
            self.is_known = true;
            if let Some(tenure) = Tenure::ended_by(&replay::decode(record)?.event) {
                self.consider(tenure, record.seq <= self.answer.at.seq);
            }
            Ok(true)
        })
    }

    fn read_running_tenures(&mut self) {
        let Endpoint { address, port, .. } = self.endpoint;
        for balancer in self.present.balancers.values().filter(|balancer| balancer.address.as_ref() == Some(address)) {
            self.is_known = true;
            for tenure in Tenure::running(balancer) {
                self.consider(tenure, false);
            }
            if let Some(key) = balancer.foreign.keys().find(|key| key.port == *port) {
                let note = format!("{} now has a listener on {key} that Berth does not manage", balancer.name);
                self.answer.notes.push(note);
            }
        }
    }

    /// Their tenures are in no record of their own, so only the whole state of the moment has them.
    fn read_standalone_balancers(&mut self) -> Result<()> {
        let mut standalone = self.present.balancers.values().filter_map(|balancer| Standalone::of(balancer));
        self.is_known |= standalone.any(|alone| alone.is_known_as(&self.endpoint.address));
        let seq = self.answer.at.seq;
        if self.is_about_present() {
            self.add_standalone(self.present)?;
        } else if self.candidates.is_empty() && self.cut.is_none() && seq > 0 {
            let then = self.reader.world(Moment::Record(seq))?;
            self.add_standalone(&then)?;
        }
        Ok(())
    }

    /// Adds the LBCF objects that hold the endpoint in `world`.
    fn add_standalone(&mut self, world: &World) -> Result<()> {
        let endpoint = self.endpoint;
        for balancer in world.balancers.values() {
            let Some(alone) = Standalone::of(balancer).filter(|alone| alone.is_known_as(&endpoint.address)) else {
                continue;
            };
            self.is_known = true;
            if alone.port().is_none() {
                self.answer
                    .notes
                    .push(format!("{0} stands alone and names no port; see `berth why {0}`", balancer.name));
            } else if alone.port() == Some(endpoint.port)
                && let Some(tenure) = alone.tenure(self.reader, world.seq)?.filter(|tenure| endpoint.matches(tenure))
            {
                self.answer.holders.push(Holder {
                    tenure,
                    backends: balancer.backends(None).map(backends),
                    source_ranges: Some(source_ranges(&balancer.spec.attributes)),
                    settings_pending: balancer.outdated.is_some(),
                });
            }
        }
        Ok(())
    }

    /// Adds each candidate, with its listener where the state of the moment is still known.
    fn add_candidates(&mut self) -> Result<()> {
        let mut state: Option<Arc<Balancer>> = None;
        for tenure in std::mem::take(&mut self.candidates) {
            if self.cut.is_none() && state.as_ref().is_none_or(|state| *state.name != tenure.balancer) {
                state = self.balancer_then(&tenure.balancer)?;
            }
            let listener = state.as_deref().and_then(|state| tenure.listener_in(state));
            // The records of one commit share a time, so there only the state can tell.
            if listener.is_none() && matches!(self.moment, Moment::Record(_)) {
                self.answer.after = Some(tenure);
            } else {
                self.answer.holders.push(Holder::new(tenure, listener));
            }
        }
        Ok(())
    }

    fn balancer_then(&self, name: &str) -> Result<Option<Arc<Balancer>>> {
        if self.is_about_present() {
            Ok(self.present.balancers.get(name).cloned())
        } else {
            self.reader.balancer_at(name, self.answer.at.seq)
        }
    }

    fn finish(mut self) -> Result<Holders> {
        let seq = self.answer.at.seq;
        if self.answer.holders.is_empty() && (self.cut.is_some() || seq == 0) && self.moment != Moment::Now {
            // Tenures expire oldest first, so "nobody" is only sure from the oldest one on.
            let oldest = self.reader.first(1..=seq, &[tag::TENURE.into()])?;
            if oldest.is_none() {
                bail!(self.reader.too_early(self.moment)?);
            }
        }
        if let Some(cut) = self.cut {
            self.answer.notes.push(format!("history is complete from {}; before that only tenures are kept", cut.time));
        }
        Ok(self.answer)
    }
}
