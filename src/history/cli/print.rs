//! Answers as text for people. Everything leaves through [`say`], which disarms it.

use std::io::{self, Write};

use crate::history::query::Point;
use crate::history::query::diff::{Change, Changes};
use crate::history::query::drain::{Move, MovedPort, Preview};
use crate::history::query::history::Line;
use crate::history::query::holder::Holder;
use crate::history::query::periods::Period;
use crate::history::query::problem::{A_REPAIR, Problem};
use crate::history::query::replay::{Intact, Step, Verdict};
use crate::history::query::state::{Backend, Port, Report};
use crate::history::query::tenure::Tenure;
use crate::history::query::who::Holders;
use crate::history::query::why::Explanation;
use crate::history::text::{count, inert, join, pairs, plain, table};
use crate::history::time::Time;

pub trait Print {
    fn print(&self, out: &mut dyn Write) -> io::Result<()>;
}

macro_rules! say {
    ($out:expr, $($format:tt)+) => { writeln!($out, "{}", plain(&format!($($format)+))) };
}

/// Tells the user something on standard error, so that it is not part of the output.
pub fn note(text: &str) {
    let _ = say!(io::stderr(), "note: {text}");
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn point(at: &Point) -> String {
    format!("{} (record {})", at.time.local(), at.seq)
}

pub fn complete_from(cut: &Point) -> String {
    format!("history is complete from {}; before that only some records are kept", point(cut))
}

fn notes(out: &mut dyn Write, notes: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    notes.into_iter().try_for_each(|note| say!(out, "Note: {}.", note.as_ref()))
}

impl Print for Line {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(lost) = self.lost_before {
            say!(out, "{:>7}  {} lost here", "...", count(lost, "record"))?;
        }
        say!(out, "{:>7}  {}  {}", self.seq, self.time.local(), self.message)
    }
}

fn csv(cells: [String; 11], out: &mut dyn Write) -> io::Result<()> {
    let mut row = csv::Writer::from_writer(Vec::new());
    row.write_record(cells.map(|cell| inert(&cell)))?;
    out.write_all(&row.into_inner().map_err(|failure| failure.into_error())?)
}

pub fn csv_header(out: &mut dyn Write) -> io::Result<()> {
    let names = ["seq", "time", "kind", "class", "cause", "pool", "balancer", "port", "objects", "manager", "message"];
    csv(names.map(str::to_owned), out)
}

/// A record about several ports has a row for each, so that a filter on that column finds it.
pub fn csv_rows(line: &Line, out: &mut dyn Write) -> io::Result<()> {
    let Line { seq, time, kind, class, cause, pool, balancer, port, ports, objects, manager, message, .. } = line;
    let other_ports = ports.iter().skip(1).copied().map(Some);
    for port in [*port].into_iter().chain(other_ports) {
        let cells = [
            seq.to_string(),
            time.to_string(),
            kind.clone(),
            join(class, ""),
            join(cause, ""),
            join(pool, ""),
            join(balancer, ""),
            join(port, ""),
            join(objects, " "),
            join(manager, ""),
            message.clone(),
        ];
        csv(cells, out)?;
    }
    Ok(())
}

fn allowed(ranges: Option<&[String]>) -> String {
    match ranges {
        None => "not known".to_owned(),
        Some([]) => "everyone".to_owned(),
        Some(ranges) => join(ranges, ", "),
    }
}

fn periods(out: &mut dyn Write, endpoint: &str, periods: &[Period]) -> io::Result<()> {
    match periods {
        [] => say!(out, "In that time, {endpoint} was held by nobody.")?,
        _ => say!(out, "In that time, {endpoint} was held by:")?,
    }
    let row = |period: &Period| {
        let target = period.target.as_ref().map(|target| format!(" for {target}")).unwrap_or_default();
        [
            period.from.local(),
            or_dash(period.until.map(Time::local)),
            format!("{}{target}", period.owner),
            period.uid.clone(),
            period.balancer.clone(),
            period.listener.clone(),
            allowed(period.source_ranges.as_deref()),
        ]
    };
    table(out, ["FROM", "UNTIL", "OWNER", "UID", "BALANCER", "LISTENER", "ALLOWED"], periods.iter().map(row))
}

impl Print for Holders {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(rows) = &self.periods {
            periods(out, &self.endpoint, rows)?;
            return notes(out, &self.notes);
        }
        let owners = join(self.holders.iter().map(|holder| &holder.tenure.owner), " and ");
        let owners = if owners.is_empty() { "nobody" } else { &owners };
        say!(out, "At {}, {} was held by {owners}.", point(&self.at), self.endpoint)?;
        self.holders.iter().try_for_each(|holder| holder.print(out))?;
        if self.holders.is_empty() {
            if let Some(Tenure { owner, ended: Some(ended), .. }) = &self.before {
                say!(out, "  Before:    {owner}, until {}", ended.local())?;
            }
            if let Some(Tenure { owner, granted, .. }) = &self.after {
                say!(out, "  After:     {owner}, from {}", granted.local())?;
            }
        }
        notes(out, &self.notes)
    }
}

impl Print for Holder {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let tenure = &self.tenure;
        let time = |time: Option<Time>| or_dash(time.map(Time::local));
        writeln!(out)?;
        say!(out, "  Owner:     {} (UID {})", tenure.owner, tenure.uid)?;
        tenure.target.iter().try_for_each(|target| say!(out, "  Target:    {target}"))?;
        say!(out, "  Listener:  {}", tenure.listener)?;
        say!(out, "  Balancer:  {} ({})", tenure.balancer, pairs(&tenure.balancer_id))?;
        say!(out, "  Granted:   {}", tenure.granted.local())?;
        say!(out, "  Serving:   {}", time(tenure.serving))?;
        say!(out, "  Released:  {}", time(tenure.released))?;
        let doubt = if tenure.end_is_lost { " or earlier, in a part of the log that is lost" } else { "" };
        say!(out, "  Closed:    {}{doubt}", time(tenure.ended))?;
        let pending = match &self.requested_ranges {
            Some(ranges) => format!(" (the driver had not confirmed {})", allowed(Some(ranges))),
            None if self.settings_pending => " (the driver had yet to confirm a change)".to_owned(),
            None => String::new(),
        };
        say!(out, "  Allowed:   {}{pending}", allowed(self.source_ranges.as_deref()))?;
        let backend = |backend: &Backend| {
            let route = backend.route.as_ref().map(|route| format!(", by {route}")).unwrap_or_default();
            format!("{} ({}) {}{route}", backend.target, or_dash(backend.address.as_ref()), backend.state)
        };
        let lines = match self.backends.as_deref() {
            None => vec!["not known".to_owned()],
            Some([]) => vec!["none".to_owned()],
            Some(backends) => backends.iter().map(backend).collect(),
        };
        let labels = ["Backends:"].into_iter().chain(std::iter::repeat(""));
        labels.zip(lines).try_for_each(|(label, line)| say!(out, "  {label:10} {line}"))
    }
}

fn ports<'a>(out: &mut dyn Write, ports: impl Iterator<Item = &'a Port>) -> io::Result<()> {
    let row = |port: &Port| {
        let shown = port.backends.shown();
        let registered = shown.iter().filter(|backend| backend.state == "registered").count();
        let address = or_dash(port.address.as_ref());
        let owner = or_dash(port.owner.as_ref());
        let backends = format!("{registered}/{}", shown.len());
        let state = if port.failure.is_some() { format!("{}, failing", port.state) } else { port.state.clone() };
        [port.balancer.clone(), address, port.listener.clone(), state, backends, owner]
    };
    table(out, ["BALANCER", "ADDRESS", "LISTENER", "STATE", "BACKENDS", "OWNER"], ports.map(row))
}

impl Print for Problem {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let subject = self.object.clone().or(self.balancer.clone());
        let subject = subject.or_else(|| self.pool.as_ref().map(|pool| format!("pool/{pool}")));
        let place = match (&self.object, &self.balancer) {
            (Some(_), Some(balancer)) => format!(" on {balancer}"),
            (Some(_), None) if self.message.is_none() => {
                join(self.pool.iter().map(|pool| format!(" in pool {pool}")), "")
            }
            _ => String::new(),
        };
        writeln!(out)?;
        let state = match self.waits_for.as_str() {
            _ if self.warning => "has a warning".into(),
            A_REPAIR => "has a problem".into(),
            awaited => format!("waits for {awaited}"),
        };
        let manner = if self.intermittent { ", on and off" } else { "" };
        say!(out, "{}{place} {state}{manner}", subject.as_deref().unwrap_or("Berth"))?;
        self.reason.iter().try_for_each(|reason| say!(out, "  Reason:     {reason}"))?;
        match (&self.message, self.since) {
            (Some(message), Some(since)) if self.attempts > 0 => {
                say!(out, "  {} {message}", if self.failing { "Last error:" } else { "In progress:" })?;
                say!(out, "  Attempts:   {} since {}", self.attempts, since.local())
            }
            (Some(message), _) => say!(out, "  Cause:      {message}"),
            (None, _) => Ok(()),
        }
    }
}

impl Print for Explanation {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let state = match (&self.waits[..], &self.ports[..]) {
            _ if self.gone => "is gone: it holds no ports and waits for nothing",
            ([], []) => "holds no ports and waits for nothing",
            ([], _) => "waits for nothing",
            (waits, _) if waits.iter().any(|wait| wait.failing) => "is stuck",
            (waits, _) if waits.iter().all(|wait| wait.warning) => "has a warning",
            _ => "is waiting",
        };
        say!(out, "At {}, {} {state}.", point(&self.at), self.object)?;
        notes(out, &self.notes)?;
        for wait in &self.waits {
            wait.print(out)?;
            match wait.next_retry {
                Some(time) => say!(out, "  Next retry: {}", time.local())?,
                None if !self.running && wait.attempts > 0 => say!(out, "  Next retry: at the next start")?,
                None => {}
            }
        }
        ports(out, self.ports.iter())?;
        let row = |line: &Line| [line.seq.to_string(), or_dash(line.cause), line.time.local(), line.message.clone()];
        table(out, ["RECORD", "CAUSE", "TIME", "WHAT HAPPENED"], self.chain.iter().map(row))?;
        let mut omissions = Vec::new();
        for (shown, total, noun) in
            [(self.waits.len(), self.wait_count, "wait"), (self.ports.len(), self.port_count, "port")]
        {
            if shown < total {
                omissions.push(format!("only the first {shown} of {} are shown", count(total, noun)));
            }
        }
        if self.omitted > 0 {
            omissions.push(format!(
                "`berth history --object {}` has {} more",
                self.object,
                count(self.omitted, "record")
            ));
        }
        omissions.extend(self.complete_from.iter().map(complete_from));
        notes(out, omissions)
    }
}

impl Print for Report {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        say!(out, "State at {}", point(&self.at))?;
        notes(out, &self.notes)?;
        self.problems.iter().try_for_each(|problem| problem.print(out))?;
        let pools = self.pools.iter().map(|pool| {
            let balancers = format!("{}/{}", pool.balancers, pool.max_balancers);
            [
                pool.name.clone(),
                balancers,
                format!("{}/{}", pool.listeners, pool.max_listeners),
                pool.claims.to_string(),
                pool.cooling.to_string(),
            ]
        });
        table(out, ["POOL", "BALANCERS", "LISTENERS", "CLAIMS", "COOLING"], pools)?;
        let balancers = self.balancers.iter().map(|balancer| {
            let listeners = or_dash(balancer.max_listeners.map(|max| format!("{}/{max}", balancer.listeners)));
            let pool = or_dash(balancer.pool.as_ref());
            let address = or_dash(balancer.address.as_ref());
            [balancer.name.clone(), pool, address, balancer.state.clone(), listeners, pairs(&balancer.id)]
        });
        table(out, ["BALANCER", "POOL", "ADDRESS", "STATE", "LISTENERS", "ID"], balancers)?;
        ports(out, self.balancers.iter().flat_map(|balancer| &balancer.ports))
    }
}

impl Print for Preview {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let moving = self.claims.iter().filter(|claim| claim.balancer.is_some()).count();
        let claims = count(self.claims.len(), "claim");
        say!(
            out,
            "Dry run: a drain of {} would move {moving} of {claims} at once. Nothing was changed.",
            self.balancer
        )?;
        if !self.new_balancers.is_empty() {
            say!(out, "The pool would create {}.", join(&self.new_balancers, ", "))?;
        }
        let row = |claim: &Move, port: &MovedPort| {
            let (to, balancer) = (or_dash(port.to.as_ref()), or_dash(claim.balancer.as_ref()));
            [claim.claim.clone(), port.from.to_string(), to, balancer, claim.waits_for.clone()]
        };
        let rows = self.claims.iter().flat_map(|claim| claim.ports.iter().map(|port| row(claim, port)));
        table(out, ["CLAIM", "FROM", "TO", "BALANCER", "THE DRAIN WOULD WAIT FOR"], rows)?;
        notes(out, &self.notes)
    }
}

fn change(Change { what, before, after }: &Change) -> String {
    match (before, after) {
        (Some(before), Some(after)) => format!("~ {what}: {before} -> {after}"),
        (Some(before), None) => format!("- {what}: {before}"),
        (None, after) => format!("+ {what}: {}", or_dash(after.as_ref())),
    }
}

impl Print for Changes {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        say!(out, "From {} to {}: {}", point(&self.from), point(&self.to), count(self.changes.len(), "change"))?;
        self.changes.iter().try_for_each(|each| say!(out, "{}", change(each)))
    }
}

impl Print for Step {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        self.line.print(out)?;
        self.changes.iter().try_for_each(|each| say!(out, "{:9}{}", "", change(each)))
    }
}

impl Print for Verdict {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(difference) = &self.difference {
            say!(out, "Record {} is not what the rules decide.", difference.seq)?;
            let sides = [
                ("Input:", &difference.input),
                ("Recorded:", &difference.recorded),
                ("Recomputed:", &difference.recomputed),
            ];
            for (label, side) in sides {
                say!(out, "  {label:12}{}", side.as_ref().map_or("nothing", |side| &side.message))?;
                side.iter().try_for_each(|side| say!(out, "  {:12}{}", "", side.fields))?;
            }
            return Ok(());
        }
        say!(
            out,
            "Replayed {}: {} came out the same.",
            count(self.records, "record"),
            count(self.checked, "decision")
        )?;
        let reason = match join(&self.other_rules, " and ") {
            other if other.is_empty() => "their input is before the range".to_owned(),
            other => format!("the log was written under rules {other}, and this Berth has rules {}", self.rules),
        };
        let unchecked = format!("{} could not be checked: {reason}", count(self.unchecked, "decision"));
        let unchecked = (self.unchecked > 0 || !self.other_rules.is_empty()).then_some(unchecked);
        notes(out, unchecked.into_iter().chain(self.complete_from.iter().map(complete_from)))
    }
}

impl Print for Intact {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        say!(out, "Verified {}. The head is {}.", count(self.records, "record"), self.head)?;
        let lost = self.lost.iter().map(|(first, last)| format!("records {first} to {last} are known to be lost"));
        notes(out, lost.chain(self.complete_from.iter().map(complete_from)))
    }
}
