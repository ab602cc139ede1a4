//! Who held an address and port at one moment.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use berth_actors::model::{
    Attributes, Balancer, BalancerEvent, Event, ListenerKey, Protocol, Seq, Settings, World, balancer, tag,
};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::standalone::Standalone;
use super::state::{Backend, backends};
use super::{Point, Question, Reader, Unanswerable};
use crate::history::time::{Moment, Time};

/// One owner's time on one listener.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tenure {
    pub owner: String,
    pub uid: String,
    pub target: Option<String>,
    pub balancer: String,
    /// What the driver knows the balancer by.
    pub balancer_id: Attributes,
    pub address: Option<String>,
    pub port: u16,
    pub protocol: String,
    /// With the host and path, if it has them.
    pub listener: String,
    pub granted: Time,
    pub serving: Option<Time>,
    pub released: Option<Time>,
    /// When the listener was confirmed gone.
    pub ended: Option<Time>,
    /// It ended in a lost part of the log, at `ended` or before.
    pub end_is_lost: bool,
}

impl Tenure {
    pub fn new(name: &str, tenure: balancer::Tenure, end_is_lost: bool) -> Self {
        Self {
            owner: tenure.owner.claim.to_string(),
            uid: tenure.owner.uid,
            target: tenure.owner.target.map(|target| target.to_string()),
            balancer: name.to_owned(),
            balancer_id: tenure.handle,
            address: tenure.address,
            port: tenure.listener.port,
            protocol: tenure.listener.protocol.to_string(),
            listener: tenure.listener.to_string(),
            granted: Time(tenure.granted),
            serving: tenure.serving.map(Time),
            released: tenure.released.map(Time),
            ended: tenure.ended.map(Time),
            end_is_lost,
        }
    }

    pub fn ended_by(event: &Event) -> Option<Self> {
        match event {
            Event::Balancer(name, BalancerEvent::TenureEnded { tenure }) => {
                Some(Self::new(name, (**tenure).clone(), false))
            }
            Event::Balancer(name, BalancerEvent::TenureLost { tenure }) => {
                Some(Self::new(name, (**tenure).clone(), true))
            }
            _ => None,
        }
    }

    pub fn running(balancer: &Balancer) -> impl Iterator<Item = Self> {
        let ports = balancer.listeners.iter();
        ports.map(|(key, listener)| Self::new(&balancer.name, balancer.tenure(key, &listener.grant), false))
    }

    /// Its listener in a past state of its balancer.
    fn listener_in<'a>(&self, balancer: &'a Balancer) -> Option<&'a balancer::Listener> {
        let is_own = |key: &ListenerKey, grant: &balancer::Grant| {
            key.port == self.port
                && key.to_string() == self.listener
                && (grant.granted, &grant.owner.uid) == (self.granted.0, &self.uid)
        };
        balancer.listeners.iter().find(|(key, held)| is_own(key, &held.grant)).map(|(_, held)| &**held)
    }
}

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
        let mut notes = Vec::from_iter(if cut.is_none() { reader.loss_after(at.seq)? } else { None });
        let mut answer = Holders {
            endpoint: self.endpoint.clone(),
            at,
            holders: Vec::new(),
            before: None,
            after: None,
            notes: Vec::new(),
        };

        let mut candidates = Vec::new();
        let mut consider = |tenure: Tenure, has_ended: bool| match () {
            () if !endpoint.matches(&tenure) => {}
            () if has_ended => answer.before = Some(tenure),
            () if self.at == Moment::Now || tenure.granted <= at.time => candidates.push(tenure),
            () => answer.after = answer.after.take().into_iter().chain([tenure]).min_by_key(|next| next.granted),
        };
        let mut is_known = false;
        reader.scan(1..=Seq::MAX, &[tag::endpoint(&endpoint.address, endpoint.port)], |record| {
            is_known = true;
            Tenure::ended_by(&replay::decode(record)?.event)
                .into_iter()
                .for_each(|t| consider(t, record.seq <= at.seq));
            Ok(true)
        })?;
        for balancer in
            present.balancers.values().filter(|balancer| balancer.address.as_ref() == Some(&endpoint.address))
        {
            is_known = true;
            Tenure::running(balancer).for_each(|tenure| consider(tenure, false));
            if let Some(key) = balancer.foreign.keys().find(|key| key.port == endpoint.port) {
                notes.push(format!("{} now has a listener on {key} that Berth does not manage", balancer.name));
            }
        }
        // Their tenures are in no record of their own, so only the whole state of the moment has them.
        is_known |=
            present.balancers.values().filter_map(|b| Standalone::of(b)).any(|b| b.is_known_as(&endpoint.address));
        if at.seq == present.seq {
            add_standalone(reader, &present, &endpoint, &mut answer.holders, &mut notes)?;
        } else if candidates.is_empty() && cut.is_none() && at.seq > 0 {
            let then = reader.world(Moment::Record(at.seq))?;
            is_known |= add_standalone(reader, &then, &endpoint, &mut answer.holders, &mut notes)?;
        }
        if !is_known {
            let Endpoint { address, port, .. } = endpoint;
            bail!(Unanswerable(format!("no balancer has the address {address}, and none had port {port} there")));
        }

        let mut state: Option<Arc<Balancer>> = None;
        for tenure in candidates {
            if cut.is_none() && state.as_ref().is_none_or(|state| *state.name != tenure.balancer) {
                state = match at.seq == present.seq {
                    true => present.balancers.get(tenure.balancer.as_str()).cloned(),
                    false => reader.balancer_at(&tenure.balancer, at.seq)?,
                };
            }
            let listener = state.as_deref().and_then(|state| tenure.listener_in(state));
            // The records of one commit share a time, so there only the state can tell.
            if listener.is_none() && matches!(self.at, Moment::Record(_)) {
                answer.after = Some(tenure);
            } else {
                answer.holders.push(Holder::new(tenure, listener));
            }
        }
        if answer.holders.is_empty() && (cut.is_some() || at.seq == 0) && self.at != Moment::Now {
            // Tenures expire oldest first, so "nobody" is only sure from the oldest one on.
            let oldest = reader.first(1..=at.seq, &[tag::TENURE.into()])?;
            if oldest.is_none() {
                bail!(reader.too_early(self.at)?);
            }
        }
        notes
            .extend(cut.map(|cut| format!("history is complete from {}; before that only tenures are kept", cut.time)));
        Ok(Holders { notes, ..answer })
    }
}

/// Adds the LBCF objects that hold the endpoint in `world`. Returns whether any has its address.
fn add_standalone(
    reader: &Reader,
    world: &World,
    endpoint: &Endpoint,
    holders: &mut Vec<Holder>,
    notes: &mut Vec<String>,
) -> Result<bool> {
    let mut is_known = false;
    for balancer in world.balancers.values() {
        let Some(alone) = Standalone::of(balancer).filter(|alone| alone.is_known_as(&endpoint.address)) else {
            continue;
        };
        is_known = true;
        if alone.port().is_none() {
            notes.push(format!("{0} stands alone and names no port; see `berth why {0}`", balancer.name));
        } else if alone.port() == Some(endpoint.port)
            && let Some(tenure) = alone.tenure(reader, world.seq)?.filter(|tenure| endpoint.matches(tenure))
        {
            holders.push(Holder {
                tenure,
                backends: balancer.backends(None).map(backends),
                source_ranges: Some(source_ranges(&balancer.spec.attributes)),
                settings_pending: balancer.outdated.is_some(),
            });
        }
    }
    Ok(is_known)
}
