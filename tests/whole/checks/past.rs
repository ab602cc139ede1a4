//! Asked later about a moment, `who`, `state` and `why` tell what was served then, and what the conditions said.
//!
//! At rest they tell exactly that. In mid-round a call may be under way, so they name each listener's owner, and at
//! least its backends. They may refuse only a moment that was pruned or lost, and doubt only one with lost records.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::outside::*;
use crate::support::*;

pub struct Moment {
    pub time: Timestamp,
    pub then: Observation,
    pub is_at_rest: bool,
    /// A leader that has gone may have registered backends which its successor has yet to find.
    pub may_have_strays: bool,
    pub is_log_lost: bool,
}

pub struct PastPort {
    pub socket: Socket,
    pub owner: String,
    /// What a hand-written claim pointed at, if that is certain.
    target: Option<String>,
    /// Whether the history must know its listener as it was.
    is_settled: bool,
}

type Answer = Result<Value, String>;

/// The history's answers about one moment.
pub struct Answers {
    pub state: Answer,
    /// Those of `who` and of `why`, for each of the moment's ports.
    pub ports: Vec<(PastPort, Answer, Answer)>,
}

impl Moment {
    pub fn ports(&self) -> Vec<PastPort> {
        if !self.is_at_rest {
            let port = |(socket, owner)| PastPort { socket, owner, target: None, is_settled: false };
            return self.then.owners_of_listeners().into_iter().map(port).collect();
        }
        let port = |port: Port| {
            let target =
                port.object["spec"]["target"]["name"].as_str().filter(|_| port.owner.starts_with("portclaim/"));
            let target = target.map(|name| format!("service/default/{name}"));
            PastPort { socket: port.socket, owner: port.owner, target, is_settled: port.is_ready }
        };
        self.then.ports().into_iter().map(port).collect()
    }
}

pub fn check(moment: &Moment, told: &Answers) -> Result<()> {
    let state = match &told.state {
        Ok(state) if has_note(state, "are lost") && !moment.is_at_rest => return Ok(()),
        Ok(state) => state,
        Err(refusal) => return check_forgotten(moment, refusal, told),
    };
    let listed: Vec<_> = items(&state["balancers"]).flat_map(|balancer| items(&balancer["ports"])).collect();
    for (port, who, why) in &told.ports {
        let [who, why] = [who, why].map(|answer| answer.as_ref().map_err(|refusal| anyhow::anyhow!("{refusal}")));
        let (who, why) = (who?, why?);
        check_holder(port, who)
            .and_then(|holder| check_listener(moment, port, holder, has_note(who, "backends up to")))
            .with_context(|| format!("`who {}` says {who}", port.socket))?;
        let is_listed = items(&why["ports"]).any(|listed| is_same(listed, port));
        ensure!(is_listed, "`why {}` lacks {}: {}", port.owner, port.socket, why["ports"]);
        check_problems_of(&moment.then, &port.owner, &why["waits"]).context("in `why`")?;
        ensure!(listed.iter().any(|listed| is_same(listed, port)), "`state` lacks {} of {}", port.socket, port.owner);
    }
    if moment.is_at_rest {
        for listed in listed.iter().filter(|listed| listed["state"] == "serving" && listed["pool"].is_string()) {
            let was_there = told.ports.iter().any(|(port, ..)| is_same(listed, port)) || was_unshown(moment, listed);
            ensure!(was_there, "`state` has {listed}, which nobody had");
        }
        check_no_other_problems(&moment.then, state)?;
    }
    moment
        .then
        .claims
        .iter()
        .try_for_each(|claim| check_problems_of(&moment.then, &owner_of(claim), &state["problems"]))
}

/// Whether `state` has the problems that the conditions tell of, and no others.
pub fn check_problems(then: &Observation, state: &Value) -> Result<()> {
    check_no_other_problems(then, state)?;
    then.claims.iter().try_for_each(|claim| check_problems_of(then, &owner_of(claim), &state["problems"]))
}

fn has_note(answer: &Value, words: &str) -> bool {
    items(&answer["notes"]).any(|note| note.as_str().is_some_and(|note| note.contains(words)))
}

/// `who` outlasts pruning. Of a lost log it may know nothing, but it names no wrong owner.
fn check_forgotten(moment: &Moment, refusal: &str, told: &Answers) -> Result<()> {
    let is_pruned = refusal.contains("before retention");
    ensure!(is_pruned || moment.is_log_lost && refusal.contains("before the log begins"), "{refusal}");
    // Pruning also takes the word that some records were lost.
    let may_not_know = moment.is_log_lost || !moment.is_at_rest;
    for (port, who, _) in &told.ports {
        match who {
            Ok(who) if may_not_know && items(&who["holders"]).next().is_none() => {}
            Ok(who) => drop(check_holder(port, who).with_context(|| format!("`who {}` says {who}", port.socket))?),
            Err(refusal) => ensure!(may_not_know, "{refusal}"),
        }
    }
    Ok(())
}

fn is_same(listed: &Value, port: &PastPort) -> bool {
    let listener = format!("{}/{}", port.socket.port, port.socket.protocol);
    listed["owner"] == port.owner && listed["address"] == port.socket.address && listed["listener"] == listener
}

/// A mistake can stop a move before the owner is shown its new port.
fn was_unshown(moment: &Moment, listed: &Value) -> bool {
    let is_listed = |(socket, owner): (Socket, String)| {
        is_same(listed, &PastPort { socket, owner, target: None, is_settled: false })
    };
    moment.then.grants().into_iter().any(is_listed)
}

fn check_holder<'a>(port: &PastPort, who: &'a Value) -> Result<&'a Value> {
    let [holder] = items(&who["holders"]).collect::<Vec<_>>()[..] else { anyhow::bail!("it had one holder") };
    ensure!(holder["owner"] == port.owner, "{} had it", port.owner);
    if let Some(target) = &port.target {
        ensure!(holder["target"] == *target, "it led to {target}");
    }
    Ok(holder)
}

fn check_listener(moment: &Moment, port: &PastPort, holder: &Value, admits_doubt: bool) -> Result<()> {
    let Some(listener) = moment.then.balancers.listeners.get(&port.socket) else { return Ok(()) };
    let known: BTreeSet<_> = items(&holder["backends"]).filter_map(|backend| backend["address"].as_str()).collect();
    let knows_all = listener.backends.iter().all(|backend| known.contains(backend.as_str()));
    ensure!(
        knows_all || moment.may_have_strays || admits_doubt && !moment.is_at_rest,
        "it had the backends {:?}",
        listener.backends
    );
    if !port.is_settled {
        return Ok(());
    }
    // A terminating pod stays for its open flows, and gets no new packet.
    let is_draining = |address: &str| {
        let mut terminating = moment.then.pods.iter().filter(|pod| is_terminating(pod));
        terminating.any(|pod| address.split(':').next() == pod["status"]["podIP"].as_str())
    };
    let has_no_others = known.iter().all(|address| listener.backends.contains(*address) || is_draining(address));
    ensure!(has_no_others, "it had only the backends {:?}", listener.backends);
    let ranges = items(&holder["source_ranges"]).map(|range| range.as_str().unwrap().parse().unwrap());
    let is_as_served = ranges.collect::<BTreeSet<_>>() == listener.source_ranges.iter().copied().collect();
    ensure!(is_as_served, "it admitted {:?}", listener.source_ranges);
    Ok(())
}

fn false_conditions(claim: &Value) -> impl Iterator<Item = &Value> {
    items(&claim["status"]["conditions"]).filter(|condition| condition["status"] == "False")
}

fn check_problems_of(then: &Observation, owner: &str, problems: &Value) -> Result<()> {
    let Some(claim) = then.claims.iter().find(|claim| owner_of(claim) == owner) else { return Ok(()) };
    let own: Vec<_> = items(problems).filter(|problem| problem["object"] == owner).collect();
    for condition in false_conditions(claim) {
        let is_told = |problem: &&Value| problem["reason"] == condition["reason"] || problem["intermittent"] == true;
        ensure!(own.iter().any(is_told), "{owner} said {condition}, and the history says {own:?}");
    }
    Ok(())
}

fn check_no_other_problems(then: &Observation, state: &Value) -> Result<()> {
    for claim in then.claims.iter().filter(|claim| false_conditions(claim).next().is_none()) {
        let is_its = |problem: &&Value| problem["object"] == owner_of(claim) && problem["intermittent"] != true;
        if let Some(problem) = items(&state["problems"]).find(is_its) {
            anyhow::bail!("{} had no problem, and the history says {problem}", name(claim));
        }
    }
    Ok(())
}
