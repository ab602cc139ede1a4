//! The bytes of every event, which logs in the field depend on.

use std::fs;
use std::io::Write;

use berth_actors::model::{DecodeError, Entry, Event, Meta, World};
use berth_store::Record;
use sha2::{Digest, Sha256};

use crate::fixture::new_samples;
use crate::samples;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/model/stored/events.txt");

/// For each release, how many lines of that file it had, and their SHA-256.
const RELEASED: [(usize, &str); 1] = [(73, "330def9b5c1e22a37b5522863d10ecc601008914b024fd78ffa390d4a681bc3f")];

fn entries() -> Vec<Entry> {
    let meta = Meta { epoch: 1, seq: 2, time: 3, nonce: 4 };
    samples::all().into_iter().map(|event| Entry { meta, cause: Some(1), tags: Vec::new(), event }).collect()
}

#[test]
fn every_kind_of_event_has_a_sample() {
    let sampled: Vec<_> =
        samples::all().iter().map(Event::describe).map(|(kind, version, _)| (kind, version)).collect();
    for kind in Event::kinds() {
        assert!(sampled.contains(&kind), "add a sample of {kind:?}, then run the tests with BERTH_ADD_SAMPLES=NAME");
        assert_eq!(Event::kinds().filter(|other| other.0 == kind.0).count(), 1, "two events are called {}", kind.0);
    }
}

#[test]
fn events_keep_their_bytes() {
    let line = |record: Record| format!("{} {} {}", record.kind, record.version, hex::encode(record.payload));
    let lines: Vec<_> = entries().iter().map(Entry::to_record).map(line).collect();
    if new_samples().is_some() {
        let (golden, mut file) =
            (fs::read_to_string(GOLDEN).unwrap(), fs::File::options().append(true).open(GOLDEN).unwrap());
        for line in lines.iter().filter(|line| !golden.lines().any(|stored| stored == *line)) {
            writeln!(file, "{line}").unwrap();
        }
    }
    let golden = fs::read_to_string(GOLDEN).unwrap();
    for line in &lines {
        let advice = "give a changed event a new version; for a new one, run the tests with BERTH_ADD_SAMPLES=NAME";
        assert!(golden.lines().any(|stored| stored == line), "these bytes are not stored: {line}\n{advice}");
    }
    for (kind, version) in Event::kinds() {
        let is_of_kind = |line: &&str| line.starts_with(&format!("{kind} {version} "));
        let written = lines.iter().map(String::as_str).filter(is_of_kind);
        assert!(golden.lines().filter(is_of_kind).eq(written), "a sample has gone, or has swapped bytes with another");
    }
}

#[test]
fn the_samples_of_each_release_are_unchanged() {
    let golden = fs::read_to_string(GOLDEN).unwrap();
    for (count, hash) in RELEASED {
        let released: String = golden.split_inclusive('\n').take(count).collect();
        assert_eq!(hex::encode(Sha256::digest(released)), hash, "samples can only be added, at the end");
    }
}

fn read(line: &str) -> Event {
    let [kind, version, payload] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line} is no sample") };
    let version = version.parse().unwrap();
    let record = Record { kind: kind.into(), version, payload: hex::decode(payload).unwrap(), ..Record::default() };
    Entry::from_record(&record).unwrap_or_else(|error| panic!("{kind} {version} needs a conversion: {error}")).event
}

#[test]
fn every_version_that_was_ever_stored_is_read() {
    for line in fs::read_to_string(GOLDEN).unwrap().lines() {
        assert!(line.starts_with(read(line).describe().0));
    }
}

#[test]
fn an_event_of_format_1_is_read_with_every_field_that_it_had() {
    let golden = fs::read_to_string(GOLDEN).unwrap();
    let released: Vec<_> = golden.lines().take(RELEASED[0].0).map(read).collect();
    assert_eq!(released.len(), samples::of_format_1().len());
    for event in samples::of_format_1() {
        assert!(released.contains(&event), "{event:?}");
    }
}

#[test]
fn a_snapshot_of_an_unknown_version_is_an_error() {
    let mut snapshot = World::default().to_snapshot();
    assert_eq!(World::from_snapshot(&snapshot, &mut Default::default()).unwrap(), World::default());
    snapshot[0] += 1;
    assert!(matches!(
        World::from_snapshot(&snapshot, &mut Default::default()),
        Err(DecodeError::Unknown { version: 3, .. })
    ));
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

/// `BERTH_FUZZ=n` tries that many payloads.
#[test]
fn fuzzed_events_are_refused_or_applied_and_never_panic() {
    let rounds = std::env::var("BERTH_FUZZ").map_or(20_000, |rounds| rounds.parse().unwrap());
    let records: Vec<_> = entries().iter().map(Entry::to_record).collect();
    let (mut world, mut refused) = (World::default(), 0);
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut record = rng.choice(&records).unwrap().clone();
        let at = rng.usize(..record.payload.len());
        record.payload[at] = if rng.bool() { rng.u8(251..=253) } else { rng.u8(..) };
        refused += u64::from(world.fold(&record).is_err());
    }
    assert!(0 < refused && refused < rounds);
}
