//! The port behind an LBCF object.
//!
//! Such a balancer stands alone, and Berth grants it no port. But its `lbSpec` and `lbInfo` mostly
//! name the listener that the driver made of it.

use anyhow::Result;
use berth_actors::model::{Attributes, Balancer, BalancerEvent, Event, ListenerKey, Protocol, Seq, balancer, tag};
use berth_actors::replay;

use super::Reader;
use super::served::own_owner;
use super::tenure::Tenure;
use crate::history::time::{Moment, Time};

pub struct Standalone<'a> {
    balancer: &'a Balancer,
    /// Its `lbSpec`, overlaid with its `lbInfo`.
    fields: Attributes,
}

impl<'a> Standalone<'a> {
    pub fn of(balancer: &'a Balancer) -> Option<Self> {
        if balancer.spec.is_pooled() || balancer.gone {
            return None;
        }
        let mut fields: Attributes = serde_json::from_str(&balancer.spec.parameters).unwrap_or_default();
        fields.extend(balancer.handle.as_deref().cloned().unwrap_or_default());
        Some(Self { balancer, fields })
    }

    /// By its address, or by what the driver calls it, such as `lb-1234`.
    pub fn is_known_as(&self, host: &str) -> bool {
        self.balancer.address.iter().chain(self.fields.values()).any(|name| name == host)
    }

    pub fn port(&self) -> Option<u16> {
        self.field(&["listenerPort", "lbPort", "port"])?.trim().parse().ok()
    }

    fn field(&self, names: &[&str]) -> Option<&str> {
        let find = |name: &&str| self.fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        names.iter().find_map(find).map(|(_, value)| value.as_str())
    }

    /// Its tenure, as far as its state knows it. Until a driver has confirmed it, it is only a tenant's word.
    pub fn tenure(&self) -> Option<Tenure> {
        let port = self.port()?;
        let standalone = self.balancer.standalone.as_ref().filter(|_| self.balancer.handle.is_some())?;
        let protocol = self.field(&["listenerProtocol", "lbProtocol", "protocol"]).and_then(|name| name.parse().ok());
        let key = ListenerKey::new(port, protocol.unwrap_or(Protocol::Tcp));
        let running = balancer::Tenure {
            owner: own_owner(self.balancer),
            listener: key,
            address: self.balancer.address.clone(),
            handle: self.balancer.handle.as_deref().cloned().unwrap_or_default(),
            granted: standalone.since,
            serving: None,
            released: standalone.released,
            ended: None,
        };
        let mut tenure = Tenure::new(&self.balancer.name, running, false);
        tenure
            .listener
            .extend(["domain", "url"].iter().filter_map(|name| self.field(&[name])).flat_map(|part| [" ", part]));
        // A Bind's balancer has a fourth part to its name.
        tenure.owner = tenure.owner.split('/').take(3).collect::<Vec<_>>().join("/");
        Some(tenure)
    }
}

/// Adds to such a tenure the times that the records before and after `seq` give.
pub fn add_times(tenure: &mut Tenure, reader: &Reader, seq: Seq) -> Result<()> {
    let first = reader.seq_at(Moment::At(Time(tenure.granted.0 - 1)))? + 1;
    reader.scan(first..=Seq::MAX, &[tag::balancer(&tenure.balancer)], |record| {
        let Event::Balancer(_, event) = replay::decode(record)?.event else { return Ok(true) };
        let time = Time(record.time);
        match event {
            BalancerEvent::Created { .. } | BalancerEvent::Adopted { .. } => {
                tenure.serving.get_or_insert(time);
            }
            BalancerEvent::Configured { spec } if spec.retire.is_some() && record.seq > seq => {
                tenure.released.get_or_insert(time);
            }
            BalancerEvent::Deleted {} | BalancerEvent::LetGo { .. } | BalancerEvent::Closed {} if record.seq > seq => {
                tenure.released.get_or_insert(time);
                tenure.ended = Some(time);
            }
            _ => {}
        }
        let is_still_held = seq == reader.head() && tenure.serving.is_some();
        Ok(tenure.ended.is_none() && !is_still_held)
    })
}
