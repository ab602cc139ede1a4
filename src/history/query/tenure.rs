//! A tenure, as answers show it.

use anyhow::Result;
use berth_actors::model::{Attributes, Balancer, BalancerEvent, Event, Protocol, Seq, World, balancer, tag};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::Reader;
use crate::history::PortFilter;
use crate::history::time::Time;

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
            Event::Balancer(name, BalancerEvent::TenureEnded { tenure, .. }) => {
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

    /// Those of one address and port, each with the record that ended it. Balancers that stand alone have none.
    pub fn all_on(reader: &Reader, present: &World, endpoint: &PortFilter) -> Result<Vec<(Self, Option<Seq>)>> {
        let mut tenures = Vec::new();
        let address = endpoint.address.as_deref().unwrap_or_default();
        reader.scan(1..=Seq::MAX, &[tag::endpoint(address, endpoint.port)], |record| {
            tenures.extend(Self::ended_by(&replay::decode(record)?.event).map(|tenure| (tenure, Some(record.seq))));
            Ok(true)
        })?;
        for balancer in present.balancers.values().filter(|it| endpoint.has_address(it.address.as_deref())) {
            tenures.extend(Self::running(balancer).map(|tenure| (tenure, None)));
        }
        tenures.retain(|(tenure, _)| tenure.is_on(endpoint));
        Ok(tenures)
    }

    pub fn is_on(&self, endpoint: &PortFilter) -> bool {
        endpoint.has_socket(self.port, self.protocol.parse().unwrap_or(Protocol::Tcp))
    }

    /// Whether both are one tenure, as it was at two moments.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.balancer, &self.listener, &self.uid, self.granted)
            == (&other.balancer, &other.listener, &other.uid, other.granted)
    }
}
