//! One log following another.

use std::time::Duration;

use berth_store::{Archive, Commits, Link, Log, Record, Retention};

use crate::fixture::*;

fn head(log: &Log) -> Link {
    log.archive().head()
}

fn catch_up(copy: &Log, source: &Log) {
    while head(copy) != head(source) {
        let bytes = source.commits_after(head(copy)).unwrap().unwrap().encode();
        copy.append_copy(Commits::decode(&bytes, head(copy)).unwrap()).unwrap().wait_blocking().unwrap();
    }
}

fn copy_files(copy: &Log, source: &Log) -> berth_store::Result<()> {
    let archive = source.archive();
    let incoming = copy.receive(archive.identity().clone())?;
    let (files, end) = archive.sealed_files();
    for file in files {
        incoming.append(&file.name, &file.path.map(|path| std::fs::read(path).unwrap()).unwrap_or_default())?;
    }
    copy.replace(incoming.finish(end)?)
}

fn prune_all(log: &Log) {
    log.prune(Retention { max_age: Duration::MAX, max_bytes: 0 }, 0, &one_tenant).unwrap();
}

#[test]
fn a_copy_gets_the_same_hashes_from_any_commit() {
    let (_folder, source) = long_log();
    for start in [0, 5, 30, 115, 120, 145, 150] {
        let (folder, copy) = new_log();
        append(&copy, 1..=start);
        assert_eq!(source.archive().link_at(start + 4).unwrap(), Some(head(&copy)));
        catch_up(&copy, &source);
        close(&copy);
        assert_eq!(Archive::open(folder.path()).unwrap().verify().unwrap().head, head(&source));
    }
}

#[test]
fn commits_that_are_changed_cut_or_of_another_chain_are_refused() {
    let (_folder, source) = long_log();
    let bytes = source.commits_after(Link::default()).unwrap().unwrap().encode();
    let one_commit = Commits::decode(&bytes, Link::default()).unwrap().records().count();
    assert_eq!(one_commit, 30);
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert!(Commits::decode(&changed, Link::default()).is_err(), "byte {at}");
    }
    let whole = (0..bytes.len()).filter_map(|end| Commits::decode(&bytes[..end], Link::default()).ok());
    assert_eq!(whole.map(|commits| commits.end().seq).collect::<Vec<_>>(), [0, 5, 10, 15, 20, 25]);

    for seq in [30, 35, 130, 150, 151] {
        assert!(source.commits_after(Link { seq, hash: [1; 32] }).unwrap().is_none());
    }
    assert!(source.append_copy(Commits::decode(&bytes, Link::default()).unwrap()).is_err());
}

#[test]
fn a_copy_that_is_behind_the_pruning_starts_from_the_files() {
    let ((_folder, source), (folder, copy)) = (long_log(), new_log());
    append(&copy, 1..=10);
    prune_all(&source);
    assert!(source.commits_after(head(&copy)).unwrap().is_none() && source.archive().has_pruned_after(10));

    copy_files(&copy, &source).unwrap();
    catch_up(&copy, &source);
    assert_eq!(copy.archive().rewinds(), [0]);
    close(&copy);
    let reopened = open(folder.path());
    assert_eq!((reopened.damage, reopened.log.archive().identity()), (None, source.archive().identity()));
    assert_eq!(everything(&reopened.log.archive()), everything(&source.archive()));
}

#[test]
fn damaged_files_replace_nothing_until_their_loss_is_known() {
    let ((source_folder, source), (folder, copy)) = (long_log(), new_log());
    append(&copy, 1..=10);
    let before = files(folder.path());
    spoil_record(&source_folder.path().join(segment_name(31, 60)), 42);
    assert!(copy_files(&copy, &source).unwrap_err().to_string().contains("record 42 is bad"));
    assert!(copy.receive(source.archive().identity().clone()).unwrap().append("../head", b"").is_err());
    assert_eq!(files(folder.path()), before);

    source.scrub().unwrap();
    assert!(!source.archive().has_pruned_after(40));
    copy_files(&copy, &source).unwrap();
    assert_eq!(copy.archive().verify().unwrap().lost, [(41, 60)]);
}

#[test]
fn a_tail_that_is_set_aside_stays_readable() {
    for fork in [0, 10, 60, 65, 120, 145] {
        let ((folder, copy), (_folder, source)) = (long_log(), new_log());
        append(&source, 1..=fork);
        source.append(vec![Record { epoch: 2, ..record(fork + 1) }]).wait_blocking().unwrap();
        let old_head = head(&copy);

        let tail = copy.set_aside_after(fork).unwrap();
        copy.rewind(copy.archive().link_at(fork).unwrap().unwrap()).unwrap();
        catch_up(&copy, &source);
        assert_eq!(copy.tails(), std::slice::from_ref(&tail));
        close(&copy);

        let reopened = open(folder.path());
        let aside = Archive::open(&tail.path).unwrap();
        assert_eq!((reopened.damage, reopened.log.archive().verify().unwrap().head), (None, head(&source)));
        assert_eq!(aside.verify().unwrap().head, old_head);
        assert!(everything(&aside).ends_with(&records(fork + 1..=150)));
    }
}
