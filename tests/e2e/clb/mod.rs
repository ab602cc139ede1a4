//! `ClbIngress`, on the Tencent stand-in and through a real nginx.

mod adoption;
mod shortfalls;
mod tencent;
mod traffic;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use crate::clouds::stand_in::{StandIn, Target};
use crate::support::manifests::{With, object};
use crate::support::*;

pub const APIS: &[&str] = &["pools", "clb-ingress"];
const INGRESSES: &str = "clb.bmsf.tencent.com/v1/clbingresses";

pub fn labelled(clb_name: &str) -> Value {
    json!({"metadata": {"labels": {"bmsf.tencent.com/clbname": clb_name}}})
}

pub fn ingress(name: &str, clb_name: &str, spec: Value) -> Value {
    object("clb.bmsf.tencent.com/v1", "ClbIngress", name, spec).with(labelled(clb_name))
}

/// A rule for port 8000 of a Service in the default namespace.
pub fn rule(service: &str, clb_port: u16) -> Value {
    json!({"serviceName": service, "namespace": "default", "clbPort": clb_port, "servicePort": 8000})
}

pub fn route(service: &str, clb_port: u16, host: &str, path: &str) -> Value {
    rule(service, clb_port).with(json!({"host": host, "path": path}))
}

/// Waits until the object has this status, with `text` in its message.
pub async fn says(cluster: &Cluster, name: &str, status: &str, text: &str) -> Result<Value> {
    let holds = |object: &Value| {
        object["status"]["status"] == status
            && object["status"]["message"].as_str().is_some_and(|all| all.contains(text))
    };
    cluster.when(INGRESSES, name, holds).await
}

/// clb-controller's command line, aimed at the stand-in.
fn flags(cloud: &StandIn, clb_name: &str, net_type: &str) -> Vec<String> {
    let account = cloud.account();
    let flags = format!(
        "--clbname {clb_name} --netType {net_type} --serviceRegistry kubernetes --backendIPType underlay --updateInterval 1 \
         --v 3 --syncPeriod 60 --logtostderr --clb-backend-mode eni --clb-region ap-test --clb-project-id 7 --clb-vpc-id vpc-1 \
         --clb-subnet subnet-1 --clb-secret-id {} --clb-secret-key {} --clb-endpoint {}",
        account.key_id, account.key_secret, cloud.url
    );
    flags.split(' ').map(str::to_owned).collect()
}

/// Waits until the instance has exactly these listeners and rules, such as `HTTP 80 shop.test/`, and targets.
async fn holds(cloud: &StandIn, instance: &str, wanted: &[(&str, &[&str])]) -> Result<()> {
    let entry =
        |(place, targets): &(&str, &[&str])| (place.to_string(), targets.iter().map(ToString::to_string).collect());
    let wanted: BTreeMap<String, BTreeSet<String>> = wanted.iter().map(entry).collect();
    let sockets = |targets: &[Target]| targets.iter().map(|target| format!("{}:{}", target.ip, target.port)).collect();
    wait_for(&format!("the listeners of {instance}"), async || {
        let (account, mut found) = (cloud.account(), BTreeMap::new());
        for listener in
            &account.instances.iter().find(|found| found.name == instance).context("it is absent")?.listeners
        {
            let place = format!("{} {}", listener.protocol, listener.port);
            found.extend(
                listener
                    .rules
                    .iter()
                    .map(|rule| (format!("{place} {}{}", rule.domain, rule.url), sockets(&rule.targets))),
            );
            found.extend(listener.rules.is_empty().then(|| (place, sockets(&listener.targets))));
        }
        ensure!(found == wanted, "they are {found:?}, not {wanted:?}");
        Ok(())
    })
    .await
}

/// Fails if the log's files, Berth's output, or anything that Berth wrote to the cluster has `secret`.
async fn never_shows(cluster: &Cluster, secret: &str) -> Result<()> {
    let (mut texts, mut paths) = (vec![cluster.berth().process().log()], vec![cluster.data_dir()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(std::fs::read_dir(path)?.flatten().map(|entry| entry.path()));
        } else if path.is_file() {
            texts.push(String::from_utf8_lossy(&std::fs::read(path)?).into_owned());
        }
    }
    for kind in ["balancerpools", "balancers", "events"] {
        texts.push(json!(cluster.list(kind).await?).to_string());
    }
    texts.extend(cluster.list(INGRESSES).await?.iter().map(|object| object["status"].to_string()));
    ensure!(!texts.iter().any(|text| text.contains(secret)), "{secret} has leaked");
    Ok(())
}
