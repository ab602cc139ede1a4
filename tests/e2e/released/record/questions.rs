//! The questions whose answers a fixture keeps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::released::fixture::{Answer, ask, snapshot_seq, text};
use crate::support::*;

/// The state is kept after this many moments, spread over the log.
const MOMENTS: usize = 12;

struct Questions {
    program: PathBuf,
    source: String,
    answers: Vec<Answer>,
}

impl Questions {
    async fn ask(&mut self, command: &[&str]) -> Result<Vec<Value>> {
        let lines = ask(&self.program, command, &self.source).await?;
        let command = command.iter().map(ToString::to_string).collect();
        self.answers.push(Answer { command, lines: lines.clone() });
        Ok(lines)
    }

    /// A release may have no answer, as the first has none for an LBCF `LoadBalancer`.
    async fn try_to_ask(&mut self, command: &[&str]) {
        if let Err(error) = self.ask(command).await {
            eprintln!("not recorded: {error}");
        }
    }
}

pub async fn ask_all(program: &Path, data_dir: &Path) -> Result<Vec<Answer>> {
    let source = format!("--data-dir={}", data_dir.display());
    let mut questions = Questions { program: program.to_owned(), source, answers: Vec::new() };
    let snapshot = snapshot_seq(data_dir)?.to_string();

    questions.ask(&["log", "verify"]).await?;
    questions.ask(&["replay", "--verify"]).await?;
    questions.ask(&["replay"]).await?;
    let records = questions.ask(&["history"]).await?;
    questions.ask(&["history", "--object", "service/default/shop"]).await?;
    questions.ask(&["history", "--port", "17000"]).await?;
    questions.ask(&["diff", &snapshot, "now"]).await?;

    for record in records.iter().step_by(records.len() / MOMENTS).skip(1) {
        questions.ask(&["state", "--at", &record["seq"].to_string()]).await?;
    }
    questions.ask(&["state", "--at", text(&records[records.len() / 2]["time"])]).await?;

    let at_snapshot = questions.ask(&["state", "--at", &snapshot]).await?.remove(0);
    let at_end = questions.ask(&["state"]).await?.remove(0);
    for endpoint in endpoints(&at_snapshot) {
        questions.try_to_ask(&["who", &endpoint, "--at", &snapshot]).await;
    }
    // Those whose tenure has ended since, or has only begun.
    for endpoint in endpoints(&at_end).symmetric_difference(&endpoints(&at_snapshot)) {
        questions.try_to_ask(&["who", endpoint]).await;
    }

    let asked = records.iter().filter(|record| record["kind"] == "claim-asked");
    let mut objects: BTreeSet<_> = asked.map(|record| text(&record["objects"][0])).collect();
    objects.extend(["pool/edge", "balancer/cloud-1", "loadbalancer/default/web", "backendgroup/default/typed"]);
    for object in objects {
        questions.try_to_ask(&["why", object]).await;
    }
    for object in ["service/default/refused", "service/default/flipped", "backendgroup/default/failing"] {
        questions.ask(&["why", object, "--at", &snapshot]).await?;
    }
    Ok(questions.answers)
}

/// Every `ADDRESS:PORT` that is held in a state. LBCF's balancers have their port in their id.
fn endpoints(state: &Value) -> BTreeSet<String> {
    let mut endpoints = BTreeSet::new();
    for balancer in items(&state["balancers"]) {
        if let (Some(address), Some(port)) = (balancer["id"]["address"].as_str(), balancer["id"]["lbPort"].as_str()) {
            endpoints.insert(format!("{address}:{port}"));
        }
        for port in items(&balancer["ports"]).filter(|port| port["state"] != "cooling") {
            if let (Some(address), Some(number)) = (port["address"].as_str(), port["port"].as_u64()) {
                endpoints.insert(format!("{address}:{number}"));
            }
        }
    }
    endpoints
}
