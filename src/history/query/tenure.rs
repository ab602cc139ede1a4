//! A tenure, as answers show it.

use berth_actors::model::{Attributes, Balancer, BalancerEvent, Event, ListenerKey, balancer};
use serde::{Deserialize, Serialize};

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
    pub fn listener_in<'a>(&self, balancer: &'a Balancer) -> Option<&'a balancer::Listener> {
        let is_own = |key: &ListenerKey, grant: &balancer::Grant| {
            key.port == self.port
                && key.to_string() == self.listener
                && (grant.granted, &grant.owner.uid) == (self.granted.0, &self.uid)
        };
        balancer.listeners.iter().find(|(key, held)| is_own(key, &held.grant)).map(|(_, held)| &**held)
    }
}
