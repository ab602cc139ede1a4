use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_actors::model::ObjectRef;
use berth_actors::model::Seen;
use berth_actors::model::balancer::Spec;
use berth_actors::runtime::now;
use berth_actors::{Desired, DesiredBalancer, DesiredClaim};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::chronicle::{Chronicle, pods, pool, service};
use super::rig::{Berth, HOUR, Rig, assert_in_order, defaults};

#[tokio::test]
async fn every_source_gives_the_same_bytes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    // Longer than a socket's path may be.
    let (data, backup) = (dir.path().join("d".repeat(150)), dir.path().join("backup.tar"));
    let rig = Rig::start(&data, defaults()).await?;
    let (folder, server) = (Berth::on(&data), Berth::with("--server", &rig.url));
    rig.serve("a/lobby", 80, 1).await?;
    folder.text(&["state"]).await?;
    rig.serve("a/arena", 80, 2).await?;
    rig.delete("a/lobby").await?;
    rig.get_stuck("a/chat", "out of quota").await?;

    let answers = async |berth: &Berth| {
        let mut text = String::new();
        let commands = "state|state --at 15|history|who 203.0.113.1:81|diff 15 now|replay|replay --verify|log verify";
        for command in commands.split('|').flat_map(|command| [command.to_owned(), format!("{command} -o json")]) {
            text += &berth.text(&command.split(' ').collect::<Vec<_>>()).await?;
        }
        anyhow::Ok(text)
    };
    let running = answers(&folder).await?;
    assert_eq!(answers(&server).await?, running);
    server.text(&["log", "backup", backup.to_str().unwrap()]).await?;
    rig.stop().await?;
    assert_eq!(answers(&folder).await?, running);
    assert_eq!(answers(&Berth::with("--backup", &backup)).await?, running);
    assert_in_order(&running, &["out of quota", "games-1", "81/TCP", "serving", "1/1", "service/a/arena"]);
    Ok(())
}

#[tokio::test]
async fn why_tells_the_chain_and_what_is_stuck() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (rig, berth) = (Rig::start(dir.path(), defaults()).await?, Berth::on(dir.path()));
    rig.serve("a/lobby", 80, 1).await?;
    rig.serve("a/arena", 80, 2).await?;
    rig.get_stuck("a/chat", "out of quota").await?;
    let chain = [
        "was applied by helm",
        "80/TCP is held by service/a/lobby, so service/a/arena got 81/TCP",
        "the driver opened",
        "the driver put pod/a/arena-2",
    ];
    assert_in_order(&berth.text(&["why", "service/a/arena"]).await?, &chain);
    assert_in_order(&berth.text(&["why", "svc/a/lobby"]).await?, &["decided to create", "the driver created games-1"]);
    assert_in_order(&berth.text(&["why", "pod/a/arena-2"]).await?, &["81/TCP", "the driver put"]);
    let stuck = ["is stuck", "waits for creating listener 9000/TCP", "Last error: out of quota", "Next retry: 2"];
    assert_in_order(&berth.text(&["why", "service/a/chat"]).await?, &stuck);
    rig.stop().await?;
    assert_in_order(&berth.text(&["why", "service/a/chat"]).await?, &["Next retry: at the next start"]);
    Ok(())
}

#[tokio::test]
async fn serves_waiting_claims_and_balancers_that_stand_alone() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    let (name, group) = ("loadbalancer/a/edge/0f3c9a12", ObjectRef::new("backendgroup", "a", "web"));
    let balancer = DesiredBalancer { spec: Some(Arc::new(Spec::default())), ..DesiredBalancer::default() };
    let members = DesiredClaim { groups: Some([(name.into(), pods(&group, &[1]))].into()), ..DesiredClaim::default() };
    chronicle.desire([
        Desired::Balancer(name.into(), Some(balancer)),
        Desired::Claim(group, Some(members), Seen::new("made")),
    ]);
    chronicle.desire([
        pool("games", 1, 1),
        service("a/first", "games", &[80], &[]),
        service("a/late", "games", &[80], &[]),
    ]);
    chronicle.close().await?;
    let berth = Berth::on(dir.path());
    for object in ["loadbalancer/a/edge", name, "backendgroup/a/web"] {
        assert_in_order(&berth.text(&["why", object]).await?, &[name, "1/1", "the driver put pod/a/web-1"]);
        assert_in_order(&berth.text(&["history", "--object", object]).await?, &["the driver put pod/a/web-1"]);
    }
    assert_in_order(&berth.text(&["why", "service/a/late"]).await?, &["is waiting", "no balancer has room"]);
    Ok(())
}

#[tokio::test]
async fn history_filters_and_follows() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (rig, berth) = (Rig::start(dir.path(), defaults()).await?, Berth::on(dir.path()));
    rig.serve("a/lobby", 80, 1).await?;
    let between = rig.moment().await?;
    rig.serve("a/arena", 443, 2).await?;
    for (filter, kept, dropped) in [
        (["--port", "443"], "arena", "lobby"),
        (["--object", "service/a/lobby"], "lobby", "arena"),
        (["--since", &between], "arena", "lobby"),
        (["--until", &between], "lobby", "arena"),
        (["--balancer", "games-1"], "the driver created", "asked pool"),
        (["--pool", "games"], "asked pool", "started"),
    ] {
        let text = berth.text(&[&["history"], &filter[..]].concat()).await?;
        assert!(text.contains(kept) && !text.contains(dropped), "{filter:?}:\n{text}");
    }
    let all = berth.json(&["history"]).await?;
    assert!(all.iter().all(|line| ["seq", "time", "kind", "cause"].iter().all(|field| line.get(field).is_some())));
    assert_eq!(berth.json(&["history", "--last", "3"]).await?, all[all.len() - 3..]);
    let changes = berth.text(&["diff", &between, "now"]).await?;
    assert_in_order(&changes, &["+ games-1 443/TCP: service/a/arena (UID uid-arena) serving"]);
    assert_in_order(
        &berth.text(&["replay", "--since", &between]).await?,
        &["the driver opened", "granted -> ", "serving"],
    );

    let mut follower = berth.command(&["history", "--follow", "--last", "1"]).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    lines.next_line().await?;
    rig.serve("a/chat", 22, 3).await?;
    assert_in_order(&lines.next_line().await?.context("it ended")?, &["service/a/chat asked"]);
    follower.kill().await?;
    rig.stop().await
}

#[tokio::test]
async fn hostile_text_stays_text() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    chronicle.failure = Some("\u{1b}[2J\r\n=1+1;@SUM(A1)\u{9b}\u{202e}");
    chronicle.desire([pool("=cmd", 1, 5), service("a/\u{1b}]0;x\u{7}", "=cmd", &[80], &[1])]);
    chronicle.close().await?;
    let berth = Berth::on(dir.path());
    for command in
        "history|history -o json|history -o csv|state|replay|diff 1 now|why pool/=cmd|who 198.51.100.1:80".split('|')
    {
        let text = berth.text(&command.split(' ').collect::<Vec<_>>()).await?;
        assert!(text.chars().all(|c| c == '\n' || c.is_ascii() && !c.is_control()), "{command}: {text:?}");
    }
    let csv = berth.text(&["history", "-o", "csv"]).await?;
    assert_in_order(&csv, &["seq,time,kind", "'=cmd", ";'@SUM"]);
    for row in csv::Reader::from_reader(csv.as_bytes()).records() {
        assert!(row?.iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
    }
    Ok(())
}

#[tokio::test]
async fn mistakes_get_one_line_and_create_nothing() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (data, missing) = (dir.path().join("data"), dir.path().join("missing"));
    let rig = Rig::start(&data, defaults()).await?;
    let mistakes = async || {
        for (command, cause) in [
            ("why service/a/nobody", "kubectl describe service nobody -n a"),
            ("why nobody", "KIND/NAMESPACE/NAME"),
            ("history --object service/a/nobody -o csv", "no record of service/a/nobody"),
            ("history --balancer games-9", "no record of balancer/games-9"),
            ("history --since tuesday", "\"tuesday\" is not a time"),
            ("history --since 1h --until 2h", "later than"),
            ("history --until 2001-01-01", "before the log begins"),
            ("state --at 2001-01-01", "before the log begins"),
            ("state --at 9000-01-01", "in the future"),
            ("diff 1 99999", "no record 99999"),
            ("who 192.0.2.1:80", "no balancer has the address 192.0.2.1"),
            ("who 192.0.2.1", "ADDRESS:PORT"),
        ] {
            Berth::on(&data).refuses(&command.split(' ').collect::<Vec<_>>(), cause).await?;
        }
        anyhow::Ok(())
    };
    mistakes().await?;
    rig.stop().await?;
    let files = std::fs::read_dir(&data)?.count();
    mistakes().await?;
    Berth::on(&missing).refuses(&["state"], "neither a Berth data folder nor a backup").await?;
    Berth::on(dir.path()).refuses(&["history"], "neither a Berth data folder nor a backup").await?;
    Berth::with("--server", "nowhere").refuses(&["state"], "is not a URL").await?;
    assert_eq!((std::fs::read_dir(dir.path())?.count(), std::fs::read_dir(&data)?.count()), (1, files));

    let overridden = Berth::on(&data).command(&["state"]).env("BERTH_BACKUP", &missing).output().await?;
    assert!(overridden.status.success(), "a flag beats a variable");
    Ok(())
}

#[tokio::test]
async fn long_output_is_whole_and_a_closed_pipe_is_clean() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    let pods: Vec<_> = (0..300).collect();
    chronicle.desire([pool("games", 1, 10), service("a/lobby", "games", &[1, 2, 3, 4, 5, 6, 7, 8, 9], &pods)]);
    let head = chronicle.world.seq;
    chronicle.close().await?;
    assert!(head > 5000, "it takes more than one page");
    let berth = Berth::on(dir.path());
    for command in ["history", "replay"] {
        assert!(berth.json(&[command]).await?.iter().map(|line| line["seq"].as_u64().unwrap()).eq(1..=head));
    }
    for args in [&["history"][..], &["history", "-o", "csv"], &["state", "-o", "json"], &["replay"]] {
        let mut child = berth.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        drop(child.stdout.take());
        let output = child.wait_with_output().await?;
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
    Ok(())
}
