//! An event in its place in the log.

use berth_store::Record;

use super::{
    Alike, BalancerEvent, Class, DecodeError, Event, Meta, PoolEvent, Seq, Stream, SystemEvent, World, codec, format1,
};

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
            Event::Alike(_, alike) => alike.encode(&mut payload),
        }
        let Meta { epoch, seq, time, .. } = self.meta;
        let (kind, version, _) = self.event.describe();
        let tags = self.tags.clone();
        Record { seq, time, epoch, cause: self.cause, kind: kind.into(), version, tags, payload, ..Record::default() }
    }

    pub fn from_record(record: &Record) -> Result<Self, DecodeError> {
        let (meta, event) = Self::decode(record)?;
        Ok(Self { meta, cause: record.cause, tags: Self::tags_of(record).to_vec(), event })
    }

    /// The record's tags, less one that a tenant chose.
    pub fn tags_of(record: &Record) -> &[String] {
        match record.tags.split_last() {
            Some((last, others)) if format1::is_tenants_tag(record, last) => others,
            _ => &record.tags,
        }
    }

    /// The class that `record`, which holds this entry, was written with.
    pub fn class_in(&self, record: &Record) -> Class {
        if format1::was_input(record) { Class::Observed } else { self.event.describe().2 }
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
            (Stream::Balancer(name), version) if Alike::has_version(version) => {
                Event::Alike(name, Alike::decode(kind, version, bytes)?)
            }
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
