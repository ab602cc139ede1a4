//! An event in its place in the log.

use berth_store::Record;

use super::{BalancerEvent, DecodeError, Event, Meta, PoolEvent, Seq, Stream, SystemEvent, World, codec, format1, tag};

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
        let Meta { epoch, seq, time, .. } = self.meta;
        let (kind, version, _) = self.event.describe();
        let tags = self.tags.clone();
        let lasting = tags.iter().any(|found| found == tag::TENURE);
        Record { seq, skipped: 0, time, epoch, cause: self.cause, kind: kind.into(), version, tags, lasting, payload }
    }

    pub fn from_record(record: &Record) -> Result<Self, DecodeError> {
        let (meta, event) = Self::decode(record)?;
        Ok(Self { meta, cause: record.cause, tags: record.tags.clone(), event })
    }

    /// Just what folding needs.
    pub fn decode(record: &Record) -> Result<(Meta, Event), DecodeError> {
        let kind = record.kind.as_str();
        let bytes = &mut &record.payload[..];
        let (stream, nonce) = codec::decode(bytes)?;
        let event = match (stream, record.version) {
            (Stream::System, 1) => Event::System(format1::system_event(kind, bytes)?),
            (Stream::Pool(name), 1) => Event::Pool(name, format1::pool_event(kind, bytes)?),
            (Stream::Balancer(name), 1) => Event::Balancer(name, format1::balancer_event(kind, bytes)?),
            (Stream::System, version) => Event::System(SystemEvent::decode(kind, version, bytes)?),
            (Stream::Pool(name), version) => Event::Pool(name, PoolEvent::decode(kind, version, bytes)?),
            (Stream::Balancer(name), version) => Event::Balancer(name, BalancerEvent::decode(kind, version, bytes)?),
        };
        Ok((Meta { epoch: record.epoch, seq: record.seq, time: record.time, nonce }, event))
    }
}

impl World {
    pub fn fold(&mut self, record: &Record) -> Result<(), DecodeError> {
        let (meta, event) = Entry::decode(record)?;
        self.apply(&event, meta);
        Ok(())
    }
}
