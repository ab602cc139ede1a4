//! The DNS messages that carry backends to nginx.
//!
//! nginx asks for an upstream's SRV records, which give each backend's port, weight and host name.
//! It then asks for each host's address, which the host name spells out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use simple_dns::rdata::{RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, ResourceRecord, TYPE};

use crate::edge::nginx::upstreams::Weights;

pub const SERVICE: &str = "backends";
/// The only backend of an upstream that has none. The kernel refuses to connect to it, so nothing
/// is sent. After an empty answer, nginx would ask nothing for ten seconds.
pub const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::BROADCAST), 0);
/// How many backends fit the largest DNS message, with IPv6 addresses.
pub const MAX_BACKENDS: usize = 1000;
/// What nginx reads of a datagram.
pub const MAX_DATAGRAM_BYTES: usize = 4096;
/// A time to live that outlasts any worker.
pub const FOREVER: u32 = 365 * 86_400;

pub struct Query {
    pub id: u16,
    pub subject: Subject,
    question: Question<'static>,
}

pub enum Subject {
    Backends { upstream: String },
    Address(IpAddr),
}

impl Query {
    /// `None` for anything that nginx would not ask.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let mut packet = Packet::parse(message).ok()?;
        let question = packet.questions.pop()?.into_owned();
        let name = question.qname.to_string();
        let subject = match question.qtype {
            QTYPE::TYPE(TYPE::SRV) => Subject::Backends { upstream: name.rsplit_once('.')?.1.to_owned() },
            QTYPE::TYPE(TYPE::A | TYPE::AAAA) => Subject::Address(host_address(&name)?),
            _ => return None,
        };
        Some(Self { id: packet.id(), subject, question })
    }

    pub fn answer_backends(&self, weights: &Weights, time_to_live: u32) -> Result<Vec<u8>> {
        let nowhere = Weights::from([(NOWHERE, 1)]);
        let backends = if weights.is_empty() { &nowhere } else { weights };
        let mut records = Vec::new();
        for (&backend, &weight) in backends {
            let target = Name::new_unchecked(&host_name(backend)).into_owned();
            records.push(RData::SRV(SRV { priority: 0, weight: weight.try_into()?, port: backend.port(), target }));
        }
        Ok(self.reply(records, time_to_live).build_bytes_vec_compressed()?)
    }

    /// nginx asks for both families, and the other one gets no record.
    pub fn answer_address(&self, address: IpAddr) -> Result<Vec<u8>> {
        let records = match (address, self.question.qtype) {
            (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => vec![RData::A(address.into())],
            (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => vec![RData::AAAA(address.into())],
            _ => Vec::new(),
        };
        Ok(self.reply(records, FOREVER).build_bytes_vec_compressed()?)
    }

    /// Tells nginx to ask again over TCP.
    pub fn answer_too_long(&self) -> Result<Vec<u8>> {
        let mut reply = self.reply(Vec::new(), 0);
        reply.set_flags(PacketFlag::TRUNCATION);
        Ok(reply.build_bytes_vec()?)
    }

    fn reply(&self, records: Vec<RData<'static>>, time_to_live: u32) -> Packet<'static> {
        let record = |data| ResourceRecord::new(self.question.qname.clone(), CLASS::IN, time_to_live, data);
        let mut reply = Packet::new_reply(self.id);
        reply.questions.push(self.question.clone());
        reply.answers = records.into_iter().map(record).collect();
        reply
    }
}

/// nginx hashes clients onto host names, so each backend needs its own, even on a shared address.
fn host_name(backend: SocketAddr) -> String {
    let address = match backend.ip() {
        IpAddr::V4(address) => hex::encode(address.octets()),
        IpAddr::V6(address) => hex::encode(address.octets()),
    };
    format!("{address}-{}", backend.port())
}

fn host_address(name: &str) -> Option<IpAddr> {
    let octets = hex::decode(name.split_once('-')?.0).ok()?;
    let v4 = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut packet = Packet::new_query(7);
        packet.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        packet.build_bytes_vec().unwrap()
    }

    #[test]
    fn the_most_backends_fit_one_message() {
        let query = Query::parse(&query(&format!("_{SERVICE}._tcp.u{}", "0".repeat(24)), TYPE::SRV)).unwrap();
        let backend = |index: usize| (SocketAddr::from(([0xfd00, 0, 0, 0, 0, 0, 0, index as u16], 65535)), 100);
        let answer = query.answer_backends(&(0..MAX_BACKENDS).map(backend).collect(), 0).unwrap();
        assert!(answer.len() <= usize::from(u16::MAX), "{} bytes", answer.len());
    }

    #[test]
    fn a_damaged_query_is_answered_or_ignored() {
        let mut random = fastrand::Rng::with_seed(1);
        let whole = query(&host_name(NOWHERE), TYPE::A);
        let mut answered = 0;
        for _ in 0..20_000 {
            let mut message = whole.clone();
            message[random.usize(..whole.len())] = random.u8(..);
            message.truncate(random.usize(..whole.len() * 4));
            if let Some(query) = Query::parse(&message) {
                answered += usize::from(query.answer_address(NOWHERE.ip()).is_ok());
            }
        }
        assert!((1..20_000).contains(&answered));
    }
}
