//! Turns each command into a question, and writes its answer.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use jiff::Zoned;

use super::args::{Command, CommonArgs, Format, HistoryArgs, LogCommand, RangeArgs, RecordFormat};
use super::backup::{backup, restore};
use super::console;
use super::print::{self, Print, note};
use super::source::{Source, SourceArgs};
use crate::history::query::drain::Drain;
use crate::history::query::replay::{Integrity, Redecide, Replay};
use crate::history::query::{Point, Question, diff::Diff, history::History, state::State, who::Who, why::Why};
use crate::history::text::{json_line, plain};
use crate::history::time::Moment;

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

/// Prints what a drain of `balancer` would do. It blocks, so call it outside any async runtime.
pub fn preview_drain(balancer: String, source: &SourceArgs) -> Result<()> {
    let preview = source.open()?.warn_if_incomplete().ask(&Drain { balancer })?;
    let mut text = Vec::new();
    preview.print(&mut text)?;
    crate::support::print(&String::from_utf8_lossy(&text))
}

fn dispatch(command: Command, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        Command::History(args) => history(args, out)?,
        Command::Who { endpoint, range, at } => {
            let Replay { since, until } = range.parse()?;
            let until = range.until.is_some().then_some(until);
            show(&Who { endpoint, at: moment(&at.at)?, since, until }, &at.common, out)?;
        }
        Command::Why { object, at } => show(&Why { object, at: moment(&at.at)? }, &at.common, out)?,
        Command::State { scope, at } => {
            let state = State { at: moment(&at.at)?, pool: scope.pool, balancer: scope.balancer, brief: false };
            show(&state, &at.common, out)?;
        }
        Command::Diff { from, to, common } => show(&Diff { from: moment(&from)?, to: moment(&to)? }, &common, out)?,
        Command::Replay { verify: false, range, common } => replay(range.parse()?, &common, out)?,
        Command::Replay { verify: true, range, common } => return verify_replay(range.parse()?, &common, out),
        Command::Console(args) => console::run(args)?,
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
        let since = self.since.as_deref().map(moment).transpose()?;
        let until = self.until.as_deref().map(moment).transpose()?.unwrap_or_default();
        let is_reversed = match (since, until) {
            (Some(Moment::At(since)), Moment::At(until)) => since > until,
            (Some(Moment::Record(since)), Moment::Record(until)) => since > until,
            _ => false,
        };
        ensure!(!is_reversed, "--since is later than --until");
        Ok(Replay { since, until })
    }
}

fn note_cut(cut: Option<Point>) {
    if let Some(cut) = cut {
        note(&print::complete_from(&cut));
    }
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
    let Replay { since, until } = range.parse()?;
    let source = source.open()?.warn_if_incomplete();
    // Someone who follows an object may well be waiting for it to appear.
    let after = follow.then_some(0);
    let last = last.map(usize::from);
    let mut question = History { object, port, balancer: scope.balancer, pool: scope.pool, since, until, after, last };
    let mut page = source.ask(&question)?;
    if last.is_none_or(|last| page.records.len() < last) {
        note_cut(page.complete_from);
    }
    if output == RecordFormat::Csv {
        print::csv_header(out)?;
    }
    loop {
        for line in &page.records {
            match output {
                RecordFormat::Table => line.print(out)?,
                RecordFormat::Json => write(line, Format::Json, out)?,
                RecordFormat::Csv => print::csv_rows(line, out)?,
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
        question.after = Some(page.through);
        question.last = None;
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

fn verify_replay(range: Replay, common: &CommonArgs, out: &mut impl Write) -> Result<ExitCode> {
    let verdict = common.source.open()?.warn_if_incomplete().ask(&Redecide(range))?;
    let printed = write(&verdict, common.output, out).and_then(|()| Ok(out.flush()?));
    // A closed pipe must not turn a difference into success.
    if verdict.difference.is_some() {
        return Ok(ExitCode::FAILURE);
    }
    printed.map(|()| ExitCode::SUCCESS)
}
