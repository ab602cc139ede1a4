//! A team's token shows that team's history, and nothing of another's.

use std::collections::BTreeSet;

use berth_rig::HISTORY_PORT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::support::gateway::{class, gateway, listener, tcp_route, usual_crds};

const OPERATOR: &str = "0ps-k3y";
const LBCF: &str = "lbcf.tkestack.io/v1beta1";
const ROUNDS: u64 = 25;

/// Every name that is a team's has its word in it, and every range and pod its number.
#[derive(Clone, Copy)]
struct Team {
    word: &'static str,
    number: u8,
}

const TEAMS: [Team; 2] = [Team { word: "amber", number: 71 }, Team { word: "violet", number: 72 }];

impl Team {
    fn token(self) -> String {
        format!("k3y-0f-{}", self.number)
    }

    fn name(self, rng: &mut fastrand::Rng) -> String {
        format!("{0}-{1}/{0}{2}", self.word, rng.u8(..2), rng.u8(..3))
    }

    /// With the addresses of the balancers in the pool that only it may use.
    async fn secrets(self, cluster: &Cluster) -> Result<Vec<String>> {
        let mut secrets =
            vec![self.word.to_owned(), format!("10.{}.", self.number), format!("198.18.{}.", self.number)];
        for balancer in cluster.list("balancers").await?.iter().filter(|it| it["status"]["pool"] == self.word) {
            secrets.extend(balancer["status"]["address"].as_str().map(str::to_owned));
        }
        Ok(secrets)
    }
}

async fn get(cluster: &Cluster, token: &str, route: &str) -> Result<(u16, String)> {
    let mut server = cluster.machine().connect(HISTORY_PORT)?;
    let request = format!("GET /api/v1/{route} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    server.write_all(request.as_bytes()).await?;
    let mut response = Vec::new();
    server.read_to_end(&mut response).await?;
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response.split_once("\r\n\r\n").context("no body")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
}

async fn start(tokens: &std::path::Path) -> Result<Cluster> {
    let setup =
        Setup { apis: &["pools", "gateway", "lbcf"], without_kubelet: true, without_berth: true, ..Setup::default() };
    let mut cluster = Cluster::start(setup).await?;
    cluster.apply_crds(&usual_crds()?).await?;
    let lines = TEAMS.map(|team| format!("{0} {1} namespaces={0}-0,{0}-1\n", team.word, team.token()));
    std::fs::write(tokens, format!("ops {OPERATOR}\n{}", lines.concat()))?;
    cluster.args.push(format!("--history-token-file={}", tokens.display()));
    cluster.start_berth().await?;

    let url = cluster.driver.url.clone();
    let enforced = json!({"status": "Succ", "settings": {"TCP": ["sourceRanges"]}});
    cluster.driver.react_to("describeDriver", Reaction::Reply(enforced));
    let small = json!({"maxListeners": 4, "portCooldown": "20s", "ports": {"from": 7000, "to": 7005}});
    let driver =
        object(LBCF, "LoadBalancerDriver", "kube-system/lbcf-driver", json!({"driverType": "Webhook", "url": url}));
    cluster.apply([pool("edge", &url, small), class("berth", "edge"), driver]).await?;
    for team in TEAMS {
        let namespaces = [0, 1].map(|index| format!("{}-{index}", team.word));
        for namespace in &namespaces {
            cluster.plane.create_namespace(namespace).await?;
        }
        cluster.apply([pool(team.word, &url, json!({"namespaces": namespaces}))]).await?;
    }
    Ok(cluster)
}

/// Each team has a port in its own pool, an LBCF balancer, and a Gateway that the other's route is attached to.
async fn move_in(cluster: &Cluster, team: Team, other: Team) -> Result<()> {
    let Team { word, number } = team;
    let name = format!("{word}-0/{word}-own");
    let balancer = json!({"lbDriver": "lbcf-driver", "lbSpec": {"port": "7000"}, "attributes": {"sourceRanges": format!("10.{number}.9.0/24")}});
    let group = json!({"loadBalancers": [format!("{word}-own")], "static": [format!("198.18.{number}.250:80")]});
    let open = listener("7005").with(json!({"allowedRoutes": {"namespaces": {"from": "All"}}}));
    let parent = json!({"name": format!("{}-own", other.word), "namespace": format!("{}-0", other.word)});
    cluster
        .apply([
            service(&name, word, &["8000"]),
            object(LBCF, "LoadBalancer", &name, balancer),
            object(LBCF, "BackendGroup", &name, group),
            gateway(&name, [open]),
            tcp_route(&name, "", &format!("{word}-own")).with(json!({"spec": {"parentRefs": [parent]}})),
        ])
        .await?;
    cluster.run(pod(&name, &format!("{word}-own"), &["8000"]), &format!("198.18.{number}.200")).await
}

/// The teams want the same few numbers, so their records are full of each other.
async fn play(cluster: &Cluster, rng: &mut fastrand::Rng, round: u64) -> Result<()> {
    let team = *rng.choice(&TEAMS).unwrap();
    let name = team.name(rng);
    let short = name.rsplit('/').next().unwrap();
    let port = rng.u16(7000..7002);
    let ranges = format!("10.{}.{}.0/24", team.number, rng.u8(..4));
    match rng.u8(..10) {
        0..4 => {
            let own = json!({"berth.dev/source-ranges": ranges, "berth.dev/exact-ports": rng.bool().to_string()});
            cluster.apply([service(&name, "edge", &[&port.to_string()]).with(annotated(own))]).await?;
            let member = pod(&format!("{name}-{round}"), short, &[]);
            cluster.run(member, &format!("198.18.{}.{round}", team.number)).await
        }
        4..6 => {
            let more = json!({"ports": [{"port": port, "externalPort": port}], "listener": {"sourceRanges": [ranges]}});
            cluster.apply([claim(&name, "edge", short, more)]).await
        }
        6..9 => {
            let deleted = cluster.delete(if rng.bool() { "services" } else { "portclaims" }, &name).await;
            deleted.or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
        }
        _ => cluster.patch("balancers", "edge-1", json!({"spec": {"drain": rng.bool()}})).await,
    }
}

/// Questions for every route, about everything that the operator's history names.
async fn questions(cluster: &Cluster, rng: &mut fastrand::Rng) -> Result<Vec<String>> {
    let history: Value = serde_json::from_str(&get(cluster, OPERATOR, "history").await?.1)?;
    let head = history["through"].as_u64().context("no head")?;
    let named = |field: &str| -> BTreeSet<String> {
        let values = items(&history["records"]).flat_map(|record| items(&record[field]).chain([&record[field]]));
        values.filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let mut all: Vec<String> = [
        "head",
        "extent",
        "history",
        "history?last=50",
        "replay",
        "replay/verify",
        "log/verify",
        "log/backup",
        "doctor",
    ]
    .map(str::to_owned)
    .into();
    for at in ["now".to_owned(), rng.u64(head / 2..head).to_string()] {
        all.extend([format!("state?at={at}"), format!("diff?from=1&to={at}"), format!("moment?text={at}")]);
        let texts = ["", "7000", "edge", "service", "127.0", "198.18.71.200", "198.18.72.200", "amber", "violet"];
        all.extend(texts.map(|text| format!("search?text={text}&at={at}")));
        all.extend(named("objects").iter().map(|object| format!("why?object={object}&at={at}")));
        all.extend(named("pool").iter().map(|pool| format!("why?object=pool/{pool}&at={at}")));
        all.extend(named("pool").iter().map(|pool| format!("state?pool={pool}&at={at}")));
        all.extend(named("balancer").iter().map(|name| format!("why?object=balancer/{name}&at={at}")));
        all.extend(named("balancer").iter().map(|name| format!("state?balancer={name}&at={at}")));
    }
    all.extend(named("objects").iter().map(|object| format!("history?object={object}")));
    for name in named("balancer") {
        all.push(format!("timeline?balancer={name}&since=1970-01-02T00:00:00Z&until=2200-01-01T00:00:00Z"));
        all.extend([format!("history?balancer={name}"), format!("drain?balancer={name}")]);
    }
    for balancer in cluster.list("balancers").await? {
        let Some(address) = balancer["status"]["address"].as_str() else { continue };
        for endpoint in [7000, 7001, 7002, 7005, 8000].map(|port| format!("{address}:{port}")) {
            all.extend([format!("who?endpoint={endpoint}"), format!("who?endpoint={endpoint}&since=1")]);
            all.extend([
                format!("who?endpoint={endpoint}&at={}", rng.u64(1..head)),
                format!("history?port={endpoint}"),
            ]);
        }
    }
    Ok(all)
}

/// The routes that the manual lists.
fn routes() -> Result<BTreeSet<String>> {
    let manual = std::fs::read_to_string(format!("{}/docs/history.md", chart::ROOT))?;
    let table = manual.split_once("| Route |").context("no table")?.1.split("\n\n").next().unwrap();
    let cells = table.lines().skip(2).filter_map(|row| row.split('|').nth(1));
    Ok(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect())
}

/// Whether `text` has `secret`, and not merely a longer address that starts with it.
fn has(text: &str, secret: &str) -> bool {
    let is_address = secret.ends_with(|c: char| c.is_ascii_digit());
    text.match_indices(secret)
        .any(|(at, _)| !is_address || !text[at + secret.len()..].starts_with(|c: char| c.is_ascii_digit()))
}

async fn play_and_ask(seed: u64) -> Result<()> {
    let tokens = tempfile::NamedTempFile::new()?;
    let mut cluster = start(tokens.path()).await?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let [amber, violet] = TEAMS;
    move_in(&cluster, amber, violet).await?;
    move_in(&cluster, violet, amber).await?;
    cluster.settled().await?;
    for round in 1..=ROUNDS {
        play(&cluster, &mut rng, round).await?;
        // Simulated time, in which problems come to be recorded and cooldowns end.
        tokio::time::sleep(std::time::Duration::from_secs(rng.u64(1..8))).await;
    }
    cluster.settled().await?;

    let questions = questions(&cluster, &mut rng).await?;
    let asked: BTreeSet<_> = questions.iter().map(|it| it.split('?').next().unwrap().to_owned()).collect();
    assert_eq!(asked, routes()?);
    for (team, other) in [(amber, violet), (violet, amber)] {
        let mut answers = String::new();
        let secrets = other.secrets(&cluster).await?;
        for question in &questions {
            let (status, answer) = get(&cluster, &team.token(), question).await?;
            let needs_all = ["replay", "log/", "doctor", "drain"].iter().any(|route| question.starts_with(route));
            assert!(
                if needs_all { status == 403 } else { [200, 404].contains(&status) },
                "{question}: {status} {answer}"
            );
            // A refusal may repeat what it was asked.
            let told = secrets.iter().find(|secret| has(&answer, secret) && !(status == 404 && has(question, secret)));
            assert!(told.is_none(), "seed {seed}: {question} tells {} of {told:?}: {answer}", team.word);
            // Nor may a stranger's row be there with only its name hidden.
            let has_row = |field: &&str| answer.contains(&format!("\"{field}\":\"an object of another namespace"));
            assert!(!["object", "owner", "claim"].iter().any(has_row), "seed {seed}: {question}: {answer}");
            answers += &answer;
        }
        for own in team.secrets(&cluster).await? {
            assert!(has(&answers, &own), "seed {seed}: {} never sees its own {own}", team.word);
        }
    }
    cluster.kill_berth().await?;
    cluster.finish().await
}

/// `BERTH_SEED` plays another seed.
#[test]
fn no_route_tells_a_team_any_name_address_or_range_of_anothers() -> Result<()> {
    let seeds = std::env::var("BERTH_SEED").map_or(Ok(vec![1, 2, 3]), |seed| seed.parse().map(|seed| vec![seed]))?;
    seeds.into_iter().try_for_each(|seed| simulate(play_and_ask(seed)))
}

#[apply(only_on_the_rig)]
async fn a_team_gets_the_operators_answers_about_its_own_ports() -> Result<()> {
    let tokens = tempfile::NamedTempFile::new()?;
    let mut cluster = start(tokens.path()).await?;
    let mut endpoints = Vec::new();
    for name in ["violet-0", "amber-1"] {
        cluster.apply([service(&format!("{name}/db"), "edge", &["7000"])]).await?;
        cluster.run(pod(&format!("{name}/db"), "db", &[]), &format!("10.0.0.{}", endpoints.len() + 1)).await?;
        let at = cluster.ready(&format!("{name}/service-db")).await?.remove(0);
        endpoints.push(format!("{}:{}", at.address, at.external_port));
    }
    cluster.settled().await?;
    let token = TEAMS[0].token();
    let ask = async |token: &str, route: &str| {
        anyhow::Ok(serde_json::from_str::<Value>(&get(&cluster, token, route).await?.1)?)
    };

    let own = format!("who?endpoint={}&since=1", endpoints[1]);
    assert_eq!(ask(&token, &own).await?, ask(OPERATOR, &own).await?);
    let why = ask(&token, "why?object=service/amber-1/db").await?;
    assert_eq!(why["ports"], ask(OPERATOR, "why?object=service/amber-1/db").await?["ports"]);
    assert!(why.to_string().contains("7000/TCP is held by an object of another namespace, so service/amber-1/db got"));
    let pool = ask(&token, "state").await?["pools"][0].take();
    assert_eq!([&pool["listeners"], &pool["max_listeners"]], [1, 11]);

    // Neither answer says "nobody", or whether there is anything to hide.
    let others = ask(&token, &format!("who?endpoint={}", endpoints[0])).await?;
    assert_eq!(others, ask(&token, "who?endpoint=192.0.2.1:1").await?);
    assert_eq!(ask(&token, "why?object=service/violet-0/db").await?, ask(&token, "why?object=pod/none/such").await?);

    std::fs::write(&tokens, format!("ops {OPERATOR}\namber {token}\nnamespaces=amber-1\n"))?;
    assert_eq!(get(&cluster, &token, "state").await?.0, 503);
    cluster.kill_berth().await?;
    cluster.finish().await
}
