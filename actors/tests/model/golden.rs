//! The bytes of every event, which logs in the field depend on.

use std::fs;

use berth_actors::model::{DecodeError, Entry, Event, Meta};
use berth_store::Record;

use crate::fixture::is_regenerating;
use crate::samples;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/model/stored/events.txt");

fn entries() -> Vec<Entry> {
    let meta = Meta { epoch: 1, seq: 2, time: 3, nonce: 4 };
    samples::all().into_iter().map(|event| Entry { meta, cause: Some(1), tags: Vec::new(), event }).collect()
}

#[test]
fn every_kind_of_event_has_a_sample() {
    let sampled: Vec<_> =
        samples::all().iter().map(Event::describe).map(|(kind, version, _)| (kind, version)).collect();
    for kind in Event::kinds() {
        assert!(sampled.contains(&kind), "add a sample of {kind:?}, then run the tests with BERTH_REGENERATE=1");
        assert_eq!(Event::kinds().filter(|other| other.0 == kind.0).count(), 1, "two events are called {}", kind.0);
    }
}

#[test]
fn events_keep_their_bytes() {
    let line = |record: Record| format!("{} {} {}", record.kind, record.version, hex::encode(record.payload));
    let lines: Vec<_> = entries().iter().map(Entry::to_record).map(line).collect();
    if is_regenerating() {
        fs::write(GOLDEN, lines.join("\n") + "\n").unwrap();
    }
    let golden = fs::read_to_string(GOLDEN).unwrap();
    for line in &lines {
        let advice = "give a changed event a new version; for a new one, run the tests with BERTH_REGENERATE=1";
        assert!(golden.lines().any(|stored| stored == line), "these bytes are not stored: {line}\n{advice}");
    }
    assert!(golden.lines().eq(&lines), "a sample has gone, or has swapped bytes with another");
}

#[test]
fn events_are_read_as_they_were_written() {
    for entry in entries() {
        assert_eq!(Entry::from_record(&entry.to_record()).unwrap(), entry);
    }
}

#[test]
fn an_unknown_or_cut_event_is_an_error() {
    for record in entries().iter().map(Entry::to_record) {
        let newer = Record { version: record.version + 1, ..record.clone() };
        assert!(matches!(Entry::from_record(&newer), Err(DecodeError::Unknown { .. })));
        let cut = Record { payload: record.payload[..record.payload.len() - 1].to_vec(), ..record };
        assert!(matches!(Entry::from_record(&cut), Err(DecodeError::Fields(_))));
    }
}
