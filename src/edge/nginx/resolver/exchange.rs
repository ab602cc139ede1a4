//! What the resolver and its worker say to each other, over UDP.
//!
//! nginx asks about an upstream one second after the last answer. While there is nothing new, the
//! query is held, so that a change can be told at once. After five seconds nginx repeats the query,
//! and a repeat is always answered, which also makes up for a lost answer.
//!
//! Answers go out in rounds that fit the worker's socket buffer, each followed by a probe. A worker
//! that replies to the probe has read the round. If it then has no address to look up, it serves
//! what it was told.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::sleep;

use super::records::Records;
use super::wire::{MAX_DATAGRAM_BYTES, Query, Subject};
use crate::edge::nginx::probe::Probe;

/// The datagrams that one round may cause. A socket's default buffer holds about 250.
const ROUND: usize = 128;
const MAX_LOOKUPS: usize = 16_384;
const PROBE_PAUSE: Duration = Duration::from_millis(10);

/// The revision of each upstream that the worker is known to serve.
pub type Served = HashMap<String, u64>;

pub struct Exchange {
    /// Read directly: just after a probe, tokio may not yet know that a query has come.
    socket: UdpSocket,
    /// The same socket, to wait on.
    readable: tokio::net::UdpSocket,
    records: Records,
    served: watch::Sender<Served>,
    probe_socket: PathBuf,
    conversations: HashMap<String, Conversation>,
    /// Upstreams whose held query is to be answered.
    due: VecDeque<String>,
    lookups: VecDeque<(Asked, IpAddr)>,
    /// Revisions that were sent whole, and wait for a probe to confirm them.
    unconfirmed: HashMap<String, u64>,
}

/// What has been said about one upstream.
#[derive(Default)]
struct Conversation {
    last_query_id: Option<u16>,
    held: Option<Asked>,
    told_revision: u64,
}

struct Asked {
    query: Query,
    from: SocketAddr,
}

impl Exchange {
    pub fn new(
        socket: UdpSocket,
        records: Records,
        served: watch::Sender<Served>,
        probe_socket: PathBuf,
    ) -> Result<Self> {
        let readable = tokio::net::UdpSocket::from_std(socket.try_clone()?)?;
        Ok(Self {
            socket,
            readable,
            records,
            served,
            probe_socket,
            conversations: HashMap::new(),
            due: VecDeque::new(),
            lookups: VecDeque::new(),
            unconfirmed: HashMap::new(),
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut is_retired = false;
        loop {
            let has_work = !self.due.is_empty() || !self.lookups.is_empty();
            tokio::select! {
                biased;
                () = self.records.retired.cancelled(), if !is_retired => {
                    is_retired = true;
                    self.due.extend(self.conversations.keys().cloned());
                }
                Ok(()) = self.records.upstreams.changed() => self.queue_changed(),
                () = std::future::ready(()), if has_work => {}
                _ = self.readable.peek_sender() => {}
                () = sleep(PROBE_PAUSE), if !self.unconfirmed.is_empty() => {}
            }
            self.receive();
            if self.send_round()? > 0 || !self.unconfirmed.is_empty() {
                self.confirm_round().await?;
            }
        }
    }

    fn queue_changed(&mut self) {
        let upstreams = self.records.upstreams.borrow();
        for (name, conversation) in &self.conversations {
            if conversation.told_revision != upstreams.get(name).revision {
                self.due.push_back(name.clone());
            }
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; 512];
        for _ in 0..MAX_LOOKUPS {
            let Ok((length, from)) = self.socket.recv_from(&mut buffer) else { return };
            let Some(query) = Query::parse(&buffer[..length]) else { continue };
            match &query.subject {
                Subject::Backends { upstream } if self.records.names.contains(upstream) => {
                    self.hold(upstream.clone(), Asked { query, from });
                }
                &Subject::Address(address) if self.lookups.len() < MAX_LOOKUPS => {
                    self.lookups.push_back((Asked { query, from }, address));
                }
                _ => {}
            }
        }
    }

    fn hold(&mut self, name: String, asked: Asked) {
        let conversation = self.conversations.entry(name.clone()).or_default();
        let is_repeat = conversation.last_query_id == Some(asked.query.id);
        conversation.last_query_id = Some(asked.query.id);
        conversation.held = Some(asked);
        let told_revision = conversation.told_revision;
        if !is_repeat {
            // nginx asks anew only when it is done with the last answer.
            self.unconfirmed.remove(&name);
            self.report(name.clone(), told_revision);
        }
        let has_news = self.records.upstreams.borrow().get(&name).revision != told_revision;
        if has_news || is_repeat || self.records.retired.is_cancelled() {
            self.due.push_back(name);
        }
    }

    /// Returns how many datagrams it may have caused.
    fn send_round(&mut self) -> Result<usize> {
        let mut datagrams = 0;
        while datagrams < ROUND {
            if let Some((asked, address)) = self.lookups.pop_front() {
                self.send(&asked.query.answer_address(address)?, asked.from);
                datagrams += 1;
            } else if let Some(name) = self.due.pop_front() {
                datagrams += self.tell(name)?;
            } else {
                break;
            }
        }
        Ok(datagrams)
    }

    /// Answers an upstream's held query, if it has one. Each backend can cause two lookups.
    fn tell(&mut self, name: String) -> Result<usize> {
        let Some(conversation) = self.conversations.get_mut(&name) else { return Ok(0) };
        let Some(Asked { query, from }) = conversation.held.take() else { return Ok(0) };
        let upstream = self.records.upstream(&name);
        conversation.told_revision = upstream.revision;
        let answer = query.answer_backends(&upstream.weights, self.records.time_to_live())?;
        if answer.len() > MAX_DATAGRAM_BYTES {
            self.send(&query.answer_too_long()?, from);
            self.unconfirmed.remove(&name);
        } else {
            self.send(&answer, from);
            self.unconfirmed.insert(name, upstream.revision);
        }
        Ok(1 + 2 * upstream.weights.len().max(1))
    }

    fn send(&self, message: &[u8], to: SocketAddr) {
        // nginx repeats a query that gets no answer.
        let _ = self.socket.send_to(message, to);
    }

    async fn confirm_round(&mut self) -> Result<()> {
        if self.records.replaced.is_cancelled() {
            // No probe reaches a replaced worker, and no call waits for it. It gets time to read the round.
            self.unconfirmed.clear();
            sleep(PROBE_PAUSE).await;
            return Ok(());
        }
        let probe_socket = self.probe_socket.clone();
        let mut probe = std::pin::pin!(Probe::send(&probe_socket));
        let reply = loop {
            tokio::select! {
                biased;
                reply = &mut probe => break reply.ok().flatten(),
                _ = self.readable.peek_sender() => self.receive(),
            }
        };
        self.receive();
        // During a reload, the probe can reach another worker.
        let own_port = self.socket.local_addr()?.port();
        let has_read = reply.is_some_and(|reply| reply.resolver_port == Some(own_port));
        if has_read && self.lookups.is_empty() {
            for (name, revision) in std::mem::take(&mut self.unconfirmed) {
                self.report(name, revision);
            }
        }
        Ok(())
    }

    fn report(&self, name: String, revision: u64) {
        self.served.send_if_modified(|served| {
            let before = served.insert(name, revision).unwrap_or(0);
            before != revision
        });
    }
}
