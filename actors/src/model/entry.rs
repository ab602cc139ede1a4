//! An event in its place in the log.

use berth_store::Record;
use serde::{Deserialize, Serialize};

use super::codec::{self, events};
use super::{BalancerEvent, Class, DecodeError, Meta, Name, PoolEvent, Seq};

/// Whose event it is. Each pool and balancer has one actor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    System,
    Pool(Name),
    Balancer(Name),
}

events! {
    /// What happened to the controller itself.
    SystemEvent {
        Observed "started" 1 Started { version: String, rules: u32, cluster: String }
        /// The log was missing, stale or damaged, so the cluster's copy was consulted.
        Observed "recovery" 1 Recovery { why: String }
        /// An old file failed its check. Live state is not affected.
        Observed "history-damaged" 1 HistoryDamaged { problem: String }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    System(SystemEvent),
    Pool(Name, PoolEvent),
    Balancer(Name, BalancerEvent),
}

impl Event {
    pub fn stream(&self) -> Stream {
        match self {
            Self::System(_) => Stream::System,
            Self::Pool(name, _) => Stream::Pool(name.clone()),
            Self::Balancer(name, _) => Stream::Balancer(name.clone()),
        }
    }

    /// The event's kind, version and class.
    pub fn describe(&self) -> (&'static str, u8, Class) {
        match self {
            Self::System(event) => event.describe(),
            Self::Pool(_, event) => event.describe(),
            Self::Balancer(_, event) => event.describe(),
        }
    }

    pub fn kinds() -> impl Iterator<Item = (&'static str, u8)> {
        [SystemEvent::KINDS, PoolEvent::KINDS, BalancerEvent::KINDS].into_iter().flatten().copied()
    }
}

/// What records are looked up by. An object's tag is its [`super::ObjectRef`].
pub mod tag {
    /// On each record that closes a port's tenure.
    pub const TENURE: &str = "tenure";

    pub fn pool(name: &str) -> String {
        format!("pool:{name}")
    }

    pub fn balancer(name: &str) -> String {
        format!("balancer:{name}")
    }

    pub fn port(port: u16) -> String {
        format!("port:{port}")
    }

    /// On the tenures of one public address and port.
    pub fn endpoint(address: &str, port: u16) -> String {
        format!("endpoint:{address}:{port}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub meta: Meta,
    pub cause: Option<Seq>,
    pub tags: Vec<String>,
    pub event: Event,
}

impl Entry {
    pub fn to_record(&self) -> Record {
        let mut payload = Vec::new();
        codec::encode(&(self.event.stream(), self.meta.nonce), &mut payload);
        match &self.event {
            Event::System(event) => event.encode(&mut payload),
            Event::Pool(_, event) => event.encode(&mut payload),
            Event::Balancer(_, event) => event.encode(&mut payload),
        }
        let (Meta { epoch, seq, time, .. }, (kind, version, _)) = (self.meta, self.event.describe());
        let (lasting, tags) = (self.tags.iter().any(|found| found == tag::TENURE), self.tags.clone());
        Record { seq, skipped: 0, time, epoch, cause: self.cause, kind: kind.into(), version, tags, lasting, payload }
    }

    pub fn from_record(record: &Record) -> Result<Self, DecodeError> {
        let (meta, event) = Self::decode(record)?;
        Ok(Self { meta, cause: record.cause, tags: record.tags.clone(), event })
    }

    /// Just what folding needs.
    pub fn decode(record: &Record) -> Result<(Meta, Event), DecodeError> {
        let (kind, version, bytes) = (record.kind.as_str(), record.version, &mut &record.payload[..]);
        let (stream, nonce) = codec::decode(bytes)?;
        let event = match stream {
            Stream::System => Event::System(SystemEvent::decode(kind, version, bytes)?),
            Stream::Pool(name) => Event::Pool(name, PoolEvent::decode(kind, version, bytes)?),
            Stream::Balancer(name) => Event::Balancer(name, BalancerEvent::decode(kind, version, bytes)?),
        };
        Ok((Meta { epoch: record.epoch, seq: record.seq, time: record.time, nonce }, event))
    }
}
