//! One Service with several ports and many pods: shared records, and answers too long to send whole.

use anyhow::Result;
use serde_json::{Value, json};

use super::chronicle::service;
use super::rig::{Berth, Rig, defaults};

const PORTS: [u16; 3] = [7000, 7001, 7002];

async fn serve(rig: &Rig, pods: &[u16]) -> Result<()> {
    rig.desire(vec![service("web", "games", &PORTS, pods)]);
    rig.until("every backend", |world| {
        let sets = world.balancers.values().flat_map(|balancer| balancer.all_backends());
        let backends = sets.flat_map(|(_, backends)| backends.wanted.values());
        backends.filter(|backend| backend.registered).count() == PORTS.len() * pods.len()
    })
    .await
}

#[tokio::test]
async fn a_record_about_several_ports_names_all_and_is_found_by_each() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (rig, berth) = (Rig::start(dir.path(), defaults()).await?, Berth::on(dir.path()));
    serve(&rig, &[1]).await?;
    serve(&rig, &[1, 2]).await?;
    let last_change = async |filter: &[&str]| {
        let lines = berth.json(&[&["history"], filter].concat()).await?;
        anyhow::Ok(lines.into_iter().rfind(|line| line["kind"] == "members-changed").unwrap())
    };

    let whole = last_change(&[]).await?;
    assert_eq!((&whole["port"], &whole["ports"]), (&json!(7000), &json!(PORTS)));
    assert!(whole["message"].as_str().unwrap().contains("likewise for 7001/TCP"), "{whole}");
    for port in PORTS {
        let line = last_change(&["--port", &port.to_string()]).await?;
        assert_eq!((&line["seq"], &line["port"], &line["ports"]), (&whole["seq"], &json!(port), &Value::Null));
        assert!(line["message"].as_str().unwrap().contains(&format!("{port}/TCP")), "{line}");
    }
    let table = berth.text(&["history", "-o", "csv"]).await?;
    let rows = table.lines().filter(|row| row.starts_with(&format!("{},", whole["seq"])));
    assert_eq!(rows.filter_map(|row| row.split(',').nth(7)).collect::<Vec<_>>(), ["7000", "7001", "7002"]);
    rig.stop().await
}

#[tokio::test]
async fn a_long_answer_is_sent_as_it_is_written_and_arrives_whole() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let rig = Rig::start(dir.path(), defaults()).await?;
    serve(&rig, &(1..=2000).collect::<Vec<_>>()).await?;
    let (at, client) = (rig.journal.world().seq, reqwest::Client::builder().no_proxy().build()?);
    let answer = client.get(format!("{}/api/v1/state?at={at}", rig.url)).send().await?;
    assert_eq!(answer.content_length(), None);
    let sent: Value = answer.json().await?;

    rig.stop().await?;
    let read = Berth::on(dir.path()).json(&["state", "--at", &at.to_string()]).await?;
    assert_eq!(sent["balancers"][0]["ports"].as_array().map(Vec::len), Some(PORTS.len()));
    assert_eq!(sent["balancers"], read[0]["balancers"]);
    Ok(())
}
