//! `berth log backup` and `berth log restore`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use berth_store::{Archive, Verified};

use super::source::SourceArgs;
use crate::history::text::count;

/// The file appears only once it is whole and has been verified, so a failure spares an older one.
pub fn backup(file: &Path, source: &SourceArgs, out: &mut impl Write) -> Result<()> {
    let source = source.open()?.warn_if_incomplete();
    if file == "-" {
        ensure!(!io::stdout().is_terminal(), "a backup is not text; redirect it to a file");
        // A backup that is cut short is a failure, even if its reader chose to stop.
        return source
            .backup(out)
            .map_err(|error| anyhow!("the backup failed, and what was written is of no use: {error:#}"));
    }
    let cannot_write = || format!("cannot write {}", file.display());
    let is_replaceable = !file.exists() || file.is_file() && Archive::open(file).is_ok();
    ensure!(is_replaceable, "{} exists and is not a backup; choose another name", file.display());
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut scratch = tempfile::NamedTempFile::new_in(folder).with_context(cannot_write)?;
    source.backup(&mut scratch)?;
    let verified = Archive::open(scratch.path())?.verify().context("the backup does not verify")?;
    scratch.as_file().sync_all().with_context(cannot_write)?;
    scratch.persist(file).map_err(|failure| failure.error).with_context(cannot_write)?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot_write)?;
    let records = count(verified.records, "record");
    Ok(writeln!(out, "Wrote {records} to {}. The head is {}.", file.display(), verified.head)?)
}

pub fn restore(file: &Path, data_dir: &Path, out: &mut impl Write) -> Result<()> {
    let restored = if file == "-" { restore_standard_input(data_dir)? } else { berth_store::restore(file, data_dir)? };
    Ok(writeln!(out, "Restored {} into {}.", count(restored.records, "record"), data_dir.display())?)
}

/// A backup is checked before it is unpacked, and a pipe can be read only once. The copy goes on
/// the log's own volume, since a pod may have no other with room for it.
fn restore_standard_input(data_dir: &Path) -> Result<Verified> {
    ensure!(!io::stdin().is_terminal(), "standard input is a terminal; redirect a backup to it");
    let volume = data_dir.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let cannot_copy = || format!("cannot copy standard input to {}", volume.display());
    let mut copy = tempfile::Builder::new().prefix("standard-input-").tempfile_in(volume).with_context(cannot_copy)?;
    let size = io::copy(&mut io::stdin().lock(), &mut copy).with_context(cannot_copy)?;
    ensure!(size > 0, "standard input is empty; with kubectl exec or kubectl run, pass -i");
    berth_store::restore(copy.path(), data_dir).context("cannot restore from standard input")
}
