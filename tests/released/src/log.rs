//! Reads the log that 0.1.0 wrote.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use berth_actors::model::{Entry, Event, Seq, World};
use berth_actors::replay::{self, Verifier};
use berth_store::{Archive, Query};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../actors/tests/model/stored/log");

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

#[test]
fn the_released_log_is_read_and_its_decisions_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    copy(Path::new(STORED), folder.path());
    let archive = Archive::open(folder.path()).unwrap();

    let (mut world, mut verifier, mut sentences) = (World::default(), Verifier::default(), Vec::new());
    let scanned = archive.scan(&Query { range: 1..=Seq::MAX, tags: Vec::new() }, |record| {
        let entry = Entry::from_record(record).unwrap();
        verifier.check(&world, &entry).unwrap();
        world.apply(&entry.event, entry.meta);
        match entry.event {
            Event::System(_) | Event::Pool(_, _) => {}
            Event::Balancer(_, _) => sentences.push(berth::history::sentence(&entry)),
        }
        ControlFlow::<()>::Continue(())
    });
    assert_eq!(scanned.unwrap(), None);
    verifier.finish().unwrap();

    assert_eq!(world.seq, archive.verify().unwrap().records);
    assert_eq!(world, replay::world_at(&archive, Seq::MAX).unwrap());
    assert!(sentences.iter().any(|sentence| sentence.contains("81/UDP")), "{sentences:#?}");
}
