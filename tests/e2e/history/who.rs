use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_actors::model::balancer::{Retire, Spec};
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::runtime::now;
use berth_actors::{Desired, DesiredBalancer, DesiredClaim};
use berth_store::Retention;
use serde_json::{Value, json};

use super::chronicle::{Chronicle, deleted, exactly, pods, pool, restricted, service};
use super::rig::{Berth, HOUR, Rig, assert_in_order, defaults, rfc3339};

async fn holders(berth: &Berth, endpoint: &str, at: &str) -> Result<Value> {
    Ok(berth.json(&["who", endpoint, "--at", at]).await?[0]["holders"].take())
}

#[tokio::test]
async fn names_each_of_three_owners_and_nobody_in_between() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (rig, berth) = (Rig::start(dir.path(), defaults()).await?, Berth::on(dir.path()));
    let mut moments = Vec::new();
    for (name, pod) in [("lobby", 1), ("arena", 2), ("chat", 3)] {
        rig.serve_exactly(&format!("team-a/{name}"), 7777, pod).await?;
        let held = rig.moment().await?;
        rig.delete(&format!("team-a/{name}")).await?;
        moments.push((name, pod, held, rig.moment().await?));
        if pod == 1 {
            let journal = rig.journal.clone();
            tokio::task::spawn_blocking(move || journal.snapshot()).await??;
        }
    }
    for (name, pod, held, between) in &moments {
        let found = holders(&berth, "203.0.113.1:7777/tcp", held).await?;
        assert_eq!(found.as_array().map(Vec::len), Some(1));
        assert_eq!(found[0]["owner"], format!("service/team-a/{name}"));
        assert_eq!(found[0]["uid"], format!("uid-{name}"));
        assert_eq!(found[0]["balancer_id"]["id"], "lb-games-1");
        assert_eq!(found[0]["backends"][0]["address"], format!("10.0.0.{pod}:8080"));
        assert!(["granted", "serving", "released", "ended"].map(|time| found[0][time].as_str().unwrap()).is_sorted());
        assert_eq!(holders(&berth, "203.0.113.1:7777/udp", held).await?, json!([]));
        assert_eq!(holders(&berth, "203.0.113.1:7777", between).await?, json!([]));
    }
    let between = berth.text(&["who", "203.0.113.1:7777", "--at", &moments[0].3]).await?;
    assert_in_order(&between, &["held by nobody", "Before:", "lobby", "After:", "arena"]);

    // A grant shares its time with the record before it.
    let records = berth.json(&["history", "--object", "service/team-a/arena", "--port", "7777"]).await?;
    let granted = records[0]["seq"].as_u64().unwrap();
    assert_eq!(holders(&berth, "203.0.113.1:7777", &(granted - 1).to_string()).await?, json!([]));
    assert_eq!(holders(&berth, "203.0.113.1:7777", &granted.to_string()).await?[0]["uid"], "uid-arena");
    rig.stop().await
}

#[tokio::test]
async fn tenures_outlive_pruning_and_the_rest_says_where_history_starts() -> Result<()> {
    let (dir, start) = (tempfile::tempdir()?, now() - 10 * HOUR);
    let mut chronicle = Chronicle::begin(dir.path(), start)?;
    for one in [
        pool("games", 1, 5),
        service("a/lobby", "games", &[80], &[1]),
        deleted("a/lobby"),
        exactly(service("a/chat", "games", &[80], &[2])),
    ] {
        chronicle.desire([one]);
        chronicle.now += 2 * HOUR;
    }
    chronicle.snapshot().await?;
    berth_actors::runtime::prune(
        &chronicle.log,
        Retention { max_age: Duration::from_hours(100), max_bytes: chronicle.log.size() - 1 },
    )?;
    chronicle.close().await?;

    let (berth, at) = (Berth::on(dir.path()), |hours| rfc3339(start + hours * HOUR));
    let answer = berth.text(&["who", "203.0.113.1:80", "--at", &at(3)?]).await?;
    assert_in_order(&answer, &["held by service/a/lobby", "not known", "history is complete from"]);
    assert_eq!(holders(&berth, "203.0.113.1:80", &at(5)?).await?, json!([]));
    assert_eq!(holders(&berth, "203.0.113.1:80", &at(7)?).await?[0]["backends"][0]["address"], "10.0.0.2:8080");
    berth.refuses(&["who", "203.0.113.1:80", "--at", &at(1)?], "before retention").await?;
    berth.refuses(&["state", "--at", &at(3)?], "before retention").await?;
    berth.refuses(&["replay", "--since", "1"], "before retention").await?;
    assert_in_order(&berth.text(&["why", "service/a/chat"]).await?, &["80/TCP", "history is complete from"]);
    assert_in_order(&berth.text(&["replay", "--verify"]).await?, &["history is complete from"]);
    assert!(!berth.text(&["history"]).await?.contains("lost"));
    Ok(())
}

#[tokio::test]
async fn takes_times_as_people_type_them_and_shows_their_zone() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle =
        Chronicle::begin(dir.path(), "2024-12-01T13:00:00Z".parse::<jiff::Timestamp>()?.as_millisecond())?;
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    chronicle.close().await?;
    let berth = Berth::on(dir.path());
    for (typed, shown) in [
        ("2024-12-01T13:05:00Z", "At 2024-12-01 14:05:00.000 +01:00"),
        ("2024-12-01 14:05", "At 2024-12-01 14:05:00.000 +01:00"),
        ("2024-12-02", "At 2024-12-02 00:00:00.000 +01:00"),
        ("2h", "held by service/a/lobby"),
        ("2", "(record 2), 203.0.113.1:80 was held by nobody"),
    ] {
        let output = berth.command(&["who", "203.0.113.1:80", "--at", typed]).env("TZ", "CET-1").output().await?;
        assert_in_order(&String::from_utf8(output.stdout)?, &[shown]);
    }
    Ok(())
}

#[tokio::test]
async fn says_who_was_allowed_in_at_that_moment() -> Result<()> {
    let (dir, start) = (tempfile::tempdir()?, now() - 4 * HOUR);
    let mut chronicle = Chronicle::begin(dir.path(), start)?;
    chronicle.desire([pool("games", 1, 5), service("a/db", "games", &[5432], &[1])]);
    chronicle.now += 2 * HOUR;
    chronicle.desire([restricted(service("a/db", "games", &[5432], &[1]), "10.0.0.0/8,192.0.2.0/24")]);
    chronicle.close().await?;
    let berth = Berth::on(dir.path());
    assert_in_order(&berth.text(&["who", "203.0.113.1:5432", "--at", "3h"]).await?, &["Allowed:   everyone\n"]);
    assert_in_order(&berth.text(&["who", "203.0.113.1:5432"]).await?, &["Allowed:   10.0.0.0/8, 192.0.2.0/24\n"]);
    assert_eq!(holders(&berth, "203.0.113.1:5432", "now").await?[0]["source_ranges"][1], "192.0.2.0/24");
    Ok(())
}

#[tokio::test]
async fn finds_the_port_of_an_lbcf_object_also_after_it_is_gone() -> Result<()> {
    let (dir, start) = (tempfile::tempdir()?, now() - 6 * HOUR);
    let mut chronicle = Chronicle::begin(dir.path(), start)?;
    let balancer = |name: &str, port: &str, retire| {
        let parameters = json!({"loadBalancerID": "lb-1234", "listenerPort": port, "listenerProtocol": "UDP"});
        let attributes = [("sourceRanges".into(), "10.0.0.0/8".into())].into();
        let spec = Spec { parameters: parameters.to_string(), attributes, retire, ..Spec::default() };
        Desired::Balancer(
            name.into(),
            Some(DesiredBalancer { spec: Some(Arc::new(spec)), ..DesiredBalancer::default() }),
        )
    };
    let (dns, group) = ("loadbalancer/a/dns", ObjectRef::new("backendgroup", "a", "web"));
    let members = DesiredClaim { groups: Some([(dns.into(), pods(&group, &[1]))].into()), ..DesiredClaim::default() };
    chronicle.desire([balancer(dns, "53", None), Desired::Claim(group, Some(members), Seen::new("made"))]);
    chronicle.now += 2 * HOUR;
    chronicle.desire([balancer(dns, "53", Some(Retire::Delete))]);
    chronicle.desire([Desired::Balancer(dns.into(), None)]);
    chronicle.now += 2 * HOUR;
    chronicle.desire([balancer("bind/b/resolver/public", "53", None), balancer("loadbalancer/c/ntp", "123", None)]);
    chronicle.close().await?;

    let berth = Berth::on(dir.path());
    let then = holders(&berth, "lb-1234:53/udp", "5h").await?;
    assert_eq!((&then[0]["owner"], &then[0]["source_ranges"]), (&json!(dns), &json!(["10.0.0.0/8"])));
    assert_eq!(then[0]["backends"][0]["address"], "10.0.0.1:8080");
    assert!(["granted", "serving", "released", "ended"].map(|time| then[0][time].as_str().unwrap()).is_sorted());
    let address = then[0]["address"].as_str().unwrap();
    assert_in_order(&berth.text(&["who", &format!("{address}:53")]).await?, &["held by bind/b/resolver.", "53/UDP"]);
    assert_eq!(holders(&berth, "lb-1234:53/tcp", "now").await?, json!([]));
    assert_eq!(holders(&berth, "lb-1234:53", "3h").await?, json!([]));
    Ok(())
}
