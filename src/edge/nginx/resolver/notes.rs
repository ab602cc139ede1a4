//! Each resolver's port and upstreams on disk, since its worker goes on asking when the driver is killed.
//!
//! The notes are not synced: no worker outlives a crash of the machine.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use crate::edge::nginx::data_dir::{DataDir, RESOLVERS_DIR};

pub struct Note {
    pub port: u16,
    pub names: BTreeSet<String>,
}

pub fn write(dir: &DataDir, port: u16, names: &BTreeSet<String>) -> io::Result<()> {
    fs::write(dir.path().join(RESOLVERS_DIR).join(port.to_string()), serde_json::to_vec(names)?)
}

/// Without one that a crash cut short, whose worker never started.
pub fn read_all(dir: &DataDir) -> io::Result<Vec<Note>> {
    let read = |(port, path)| Some(Note { port, names: serde_json::from_slice(&fs::read(path).ok()?).ok()? });
    Ok(files(dir)?.filter_map(read).collect())
}

pub fn keep_only(dir: &DataDir, ports: &BTreeSet<u16>) -> io::Result<()> {
    files(dir)?.filter(|(port, _)| !ports.contains(port)).try_for_each(|(_, path)| fs::remove_file(path))
}

fn files(dir: &DataDir) -> io::Result<impl Iterator<Item = (u16, PathBuf)>> {
    let files = fs::read_dir(dir.path().join(RESOLVERS_DIR))?.flatten();
    Ok(files.filter_map(|file| Some((file.file_name().to_str()?.parse().ok()?, file.path()))))
}
