//! The commands that read the log.

mod args;
mod print;
mod source;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
pub use args::Command;
use args::{CommonArgs, Format, HistoryArgs, LogCommand, RangeArgs, RecordFormat};
use berth_store::{Archive, Verified};
use jiff::Zoned;
use print::Print;
pub use source::copy_log;
use source::{Source, SourceArgs};
pub(crate) use source::{own_peers, own_troubles};

use super::query::replay::{Integrity, Redecide, Replay};
use super::query::{Point, Question, diff::Diff, history::History, state::State, who::Who, why::Why};
use super::text::{count, json_line, plain};
use super::time::Moment;

/// Runs a command to its end. It blocks, so call it outside any async runtime.
pub fn run(command: Command) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = dispatch(command, &mut out).and_then(|code| Ok(out.flush().map(|()| code)?));
    match outcome {
        // Whoever was reading, such as `head`, has had enough.
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome.map_err(|error| anyhow!(plain(&format!("{error:#}")))),
    }
}

fn dispatch(command: Command, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        Command::History(args) => history(args, out)?,
        Command::Who { endpoint, at } => show(&Who { endpoint, at: moment(&at.at)? }, &at.common, out)?,
        Command::Why { object, at } => show(&Why { object, at: moment(&at.at)? }, &at.common, out)?,
        Command::State { scope, at } => {
            let state = State { at: moment(&at.at)?, pool: scope.pool, balancer: scope.balancer, brief: false };
            show(&state, &at.common, out)?;
        }
        Command::Diff { from, to, common } => show(&Diff { from: moment(&from)?, to: moment(&to)? }, &common, out)?,
        Command::Replay { verify: false, range, common } => replay(range.parse()?, &common, out)?,
        Command::Replay { verify: true, range, common } => {
            let question = Redecide(range.parse()?);
            let verdict = common.source.open()?.warn_if_incomplete().ask(&question)?;
            let printed = write(&verdict, common.output, out).and_then(|()| Ok(out.flush()?));
            // A closed pipe must not turn a difference into success.
            return if verdict.difference.is_some() {
                Ok(ExitCode::FAILURE)
            } else {
                printed.map(|()| ExitCode::SUCCESS)
            };
        }
        Command::Log(LogCommand::Verify(common)) => {
            write(&common.source.open()?.ask(&Integrity {})?, common.output, out)?
        }
        Command::Log(LogCommand::Backup { file, source }) => backup(&file, &source, out)?,
        Command::Log(LogCommand::Restore { file, data_dir }) => restore(&file, &data_dir, out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn moment(text: &str) -> Result<Moment> {
    Moment::parse(text, &Zoned::now())
}

impl RangeArgs {
    fn parse(&self) -> Result<Replay> {
        let [since, until] = [&self.since, &self.until].map(|text| text.as_deref().map(moment).transpose());
        let (since, until) = (since?, until?.unwrap_or_default());
        let is_reversed = match (since, until) {
            (Some(Moment::At(since)), Moment::At(until)) => since > until,
            (Some(Moment::Record(since)), Moment::Record(until)) => since > until,
            _ => false,
        };
        ensure!(!is_reversed, "--since is later than --until");
        Ok(Replay { since, until })
    }
}

/// A remark that is not part of the output.
fn note(text: &str) {
    let _ = writeln!(io::stderr(), "note: {}", plain(text));
}

fn note_cut(cut: Option<Point>) {
    cut.inspect(|cut| note(&print::complete_from(cut)));
}

fn write(answer: &(impl Print + serde::Serialize), format: Format, out: &mut impl Write) -> Result<()> {
    match format {
        Format::Table => Ok(answer.print(out)?),
        Format::Json => Ok(out.write_all(json_line(answer)?.as_bytes())?),
    }
}

fn show<Q: Question<Answer: Print>>(question: &Q, common: &CommonArgs, out: &mut impl Write) -> Result<()> {
    write(&common.source.open()?.warn_if_incomplete().ask(question)?, common.output, out)
}

fn history(args: HistoryArgs, out: &mut impl Write) -> Result<()> {
    let HistoryArgs { object, port, scope, range, last, follow, output, source } = args;
    let (Replay { since, until }, source) = (range.parse()?, source.open()?.warn_if_incomplete());
    // Someone who follows an object may well be waiting for it to appear.
    let (after, last) = (follow.then_some(0), last.map(usize::from));
    let mut question = History { object, port, balancer: scope.balancer, pool: scope.pool, since, until, after, last };
    let mut page = source.ask(&question)?;
    note_cut(page.complete_from.filter(|_| last.is_none_or(|last| page.records.len() < last)));
    if output == RecordFormat::Csv {
        print::csv_header(out)?;
    }
    loop {
        for line in &page.records {
            match output {
                RecordFormat::Table => line.print(out)?,
                RecordFormat::Json => write(line, Format::Json, out)?,
                RecordFormat::Csv => print::csv_row(line, out)?,
            }
        }
        out.flush()?;
        match &source {
            _ if page.more => {}
            Source::Running(remote) if follow => remote.wait(page.through)?,
            Source::Files(_) if follow => {
                note("no controller is running there, so nothing more will come");
                return Ok(());
            }
            _ => return Ok(()),
        }
        question.since = since.filter(|since| *since != Moment::Now);
        (question.after, question.last) = (Some(page.through), None);
        page = source.ask(&question)?;
    }
}

fn replay(mut question: Replay, common: &CommonArgs, out: &mut impl Write) -> Result<()> {
    let source = common.source.open()?.warn_if_incomplete();
    loop {
        let page = source.ask(&question)?;
        note_cut(page.complete_from);
        page.records.iter().try_for_each(|step| write(step, common.output, out))?;
        if !page.more {
            return Ok(());
        }
        question.since = Some(Moment::Record(page.through + 1));
    }
}

/// The file appears only once it is whole and has been verified, so a failure spares an older one.
fn backup(file: &Path, source: &SourceArgs, out: &mut impl Write) -> Result<()> {
    let source = source.open()?.warn_if_incomplete();
    if file == "-" {
        ensure!(!io::stdout().is_terminal(), "a backup is not text; redirect it to a file");
        // A backup that is cut short is a failure, even if its reader chose to stop.
        return source.backup(out).map_err(|error| anyhow!("{error:#}"));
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

fn restore(file: &Path, data_dir: &Path, out: &mut impl Write) -> Result<()> {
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
