//! Which pods are kept from a peer whose rules may be old.

use std::time::Duration;

use super::*;
use crate::edge::agent::arrivals::{Arrivals, Doubts};
use crate::edge::agent::objects::Pod;

const SECOND: u32 = 3;
const THIRD: u32 = 4;

/// Each is a UID and the end of an IP.
fn pods(all: &[(&str, u8)]) -> BTreeMap<String, Pod> {
    let pod = |host| Pod::read(&json!({"status": {"podIPs": [{"ip": ip(host)}]}})).unwrap();
    all.iter().map(|(uid, host)| ((*uid).into(), pod(*host))).collect()
}

fn ip(host: u8) -> IpAddr {
    [10, 0, 1, host].into()
}

/// An agent that finds these pods, and what the last one has left.
fn start(pods: &BTreeMap<String, Pod>, last: &Doubts) -> (Arrivals, Peers, Instant) {
    let (mut arrivals, mut peers) = (Arrivals::default(), Peers::default());
    arrivals.follow(pods, Instant::now());
    peers.follow(&Agent::new().mesh);
    arrivals.begin(&last.settled.iter().copied().collect());
    (arrivals, peers, Instant::now())
}

#[test]
fn an_agent_that_restarts_keeps_a_silent_peer_from_the_pods_that_came_after_it_and_from_no_other() {
    let (mut arrivals, mut peers, now) = start(&pods(&[("old", 1), ("dying", 3)]), &Doubts::default());
    assert_eq!(arrivals.doubts(&peers, now).unheard, [SECOND, THIRD].into());
    peers.note(SECOND, Reply::OfAgent, now);
    peers.note(THIRD, Reply::OfAgent, now);
    let later = now + Duration::from_secs(1);
    arrivals.follow(&pods(&[("old", 1), ("new", 2), ("dying", 3)]), later);
    for _ in 0..3 {
        peers.note(SECOND, Reply::OfAgent, later);
        peers.note(THIRD, Reply::OfKernel, later);
    }
    let last = arrivals.doubts(&peers, later);
    assert_eq!((&last.unknown, last.early.len()), (&[(THIRD, vec![ip(2)])].into(), 0));

    let (mut arrivals, mut peers, now) = start(&pods(&[("old", 1), ("new", 2), ("unseen", 3)]), &last);
    peers.note(SECOND, Reply::OfAgent, now);
    let doubts = arrivals.doubts(&peers, now);
    assert!(doubts.unheard == [THIRD].into() && BTreeSet::from_iter(doubts.early) == [ip(2), ip(3)].into());
    peers.note(THIRD, Reply::OfAgent, now);
    let doubts = arrivals.doubts(&peers, now);
    assert!(doubts.early.is_empty() && doubts.unheard.is_empty() && doubts.settled.len() == 3);
}

#[test]
fn an_agent_that_was_frozen_keeps_its_new_pods_from_each_peer_until_that_answers() {
    let (mut arrivals, mut peers, now) = start(&pods(&[("old", 1), ("moved", 2)]), &Doubts::default());
    peers.note(SECOND, Reply::OfAgent, now);
    peers.note(THIRD, Reply::OfAgent, now);
    let thawed = now + Duration::from_secs(30);
    arrivals.follow(&pods(&[("old", 1), ("moved", 3)]), thawed);
    assert!(arrivals.doubts(&peers, thawed).unknown.into_keys().eq([SECOND, THIRD]));
    peers.note(SECOND, Reply::OfAgent, thawed);
    assert_eq!(arrivals.doubts(&peers, thawed).unknown, [(THIRD, vec![ip(3)])].into());
}
