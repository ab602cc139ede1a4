//! Being on call: start-up errors, doctor, dry runs, drains and metrics.

use std::cell::Cell;
use std::collections::BTreeSet;

use berth_sandbox::Controller;

use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
async fn a_start_that_cannot_work_says_what_to_do_in_one_line() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let (own, dir) = (cluster.kubeconfig.to_str().unwrap().to_owned(), cluster.dir.path().to_str().unwrap().to_owned());
    let refuses = async |args: &[&str], advice: &str| {
        let free = ["--listen=127.0.0.1:0", "--history-listen=127.0.0.1:0", "--apis=pools"].into_iter();
        let mut run = tokio::process::Command::new(BERTH);
        run.arg("run")
            .args(free.filter(|flag| !args.iter().any(|arg| arg.split('=').next() == flag.split('=').next())))
            .args(args);
        let output = run.env_clear().env("HOME", &dir).current_dir(&dir).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.lines().count() == 1 && said.contains(advice), "{said}");
    };
    refuses(&[], "give --kubeconfig").await;
    refuses(&["--kubeconfig", "missing"], "check --kubeconfig").await;
    refuses(&["--kubeconfig", &own, "--data-dir", &format!("{own}/data")], "must be a writable folder").await;
    refuses(&["--kubeconfig", &own, "--data-dir", cluster.data_dir().to_str().unwrap()], "locked by another Berth")
        .await;
    refuses(&["--kubeconfig", &own, &cluster.berth().url().replace("http://", "--listen=")], "give another --listen")
        .await;

    let doctor = async |cluster: &Cluster| cluster.ask(&["doctor", "--apis=pools", "--kubeconfig", &own]).await;
    cluster.apply([pool("good", &cluster.driver.url, json!({}))]).await?;
    assert!(doctor(&cluster).await?.contains("ok    pool good: its driver answers"));
    let closed = format!("http://127.0.0.1:{}", berth_sandbox::free_port()?);
    cluster.apply([pool("down", &closed, json!({}))]).await?;
    assert!(doctor(&cluster).await.unwrap_err().to_string().contains("check that the driver runs"));

    let lbcf_driver = |name, url: &str| {
        object("lbcf.tkestack.io/v1beta1", "LoadBalancerDriver", name, json!({"driverType": "Webhook", "url": url}))
    };
    cluster
        .apply([lbcf_driver("kube-system/lbcf-up", &cluster.driver.url), lbcf_driver("kube-system/lbcf-down", &closed)])
        .await?;
    let said = cluster.operate(&["doctor", "--apis=lbcf", "--data-dir", &dir]).await.unwrap_err().to_string();
    assert!(said.contains("lbcf-down: check that the driver runs") && said.contains("takes connections"), "{said}");

    cluster.kill_berth().await?;
    cluster.plane.kubectl(&["delete", "rolebinding", "berth", "--namespace", NAMESPACE], "").await?;
    wait_for("the role to go", async || {
        Ok(ensure!(doctor(&cluster).await.unwrap_err().to_string().contains("FAIL  permissions")))
    })
    .await?;
    refuses(&["--kubeconfig", &own], "leases.coordination.k8s.io in berth-system").await;
    cluster.plane.kubectl(&["delete", "crd", "portclaims.berth.dev"], "").await?;
    wait_for("the CRD to go", async || {
        Ok(ensure!(doctor(&cluster).await.unwrap_err().to_string().contains("FAIL  CRDs")))
    })
    .await?;
    refuses(&["--kubeconfig", &own], "berth crds pools | kubectl apply").await;
    cluster.finish().await
}

#[tokio::test]
async fn a_dry_run_lists_its_plan_and_changes_nothing() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("old", "edge", &["7000"])]).await?;
    cluster.ready("service-old").await?;
    cluster.settled().await?;
    let own = cluster.kubeconfig.to_str().unwrap().to_owned();
    let rehearse =
        async |cluster: &Cluster| cluster.ask(&["run", "--dry-run", "--apis=pools", "--kubeconfig", &own]).await;
    assert_eq!(
        rehearse(&cluster).await?,
        "Dry run: 0 to adopt, 0 to create, 0 to update, 0 to remove. Nothing was changed.\n"
    );

    cluster.kill_berth().await?;
    cluster.delete("services", "old").await?;
    cluster.apply([service("new", "edge", &["8000"]), service("lost", "nope", &["8000"])]).await?;
    cluster.driver.take_mutations();
    let state = async |cluster: &Cluster| {
        let objects = cluster
            .plane
            .kubectl(
                &["get", "services,balancerpools,balancers,portclaims,events,leases", "-n", NAMESPACE, "-o", "json"],
                "",
            )
            .await?;
        anyhow::Ok((
            objects,
            cluster.list("services").await?,
            cluster.list("portclaims").await?,
            cluster.ask(&["history"]).await?,
        ))
    };
    let before = state(&cluster).await?;
    let plan = rehearse(&cluster).await?;
    for line in [
        "create  edge-1: creating listener 8000/TCP",
        "remove  edge-1: deleting listener 7000/TCP",
        "create  PortClaim default/service-new",
        "no BalancerPool named \"nope\"",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    let elsewhere = cluster.dir.path().join("none");
    let plan =
        berth(&["run", "--dry-run", "--apis=pools", "--kubeconfig", &own, "--data-dir", elsewhere.to_str().unwrap()])
            .await?;
    assert!(plan.contains("1 to adopt") && !elsewhere.exists(), "{plan}");
    assert!(state(&cluster).await? == before && cluster.driver.take_mutations().is_empty());
    cluster.finish().await
}

#[tokio::test]
async fn every_service_stays_reachable_through_a_drain_and_a_crash() -> Result<()> {
    let mut cluster = Cluster::start(Setup { nginx: true, args: &["--move-grace=3s"], ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    let names: Vec<_> = (0..50).map(|index| format!("s{index}")).collect();
    cluster
        .apply_many(names.iter().flat_map(|name| [service(name, "edge", &["8000"]), pod(name, name, &["8000"])]))
        .await?;
    for (claim, endpoints) in cluster.all_ready(50).await? {
        cluster.answers(&endpoints[0], claim.trim_start_matches("service-")).await?;
    }

    let (first, is_drained, dialled) = (cluster.berth.take().unwrap(), Cell::new(false), Cell::new(0));
    let traffic = async {
        for name in names.iter().cycle().take_while(|_| !is_drained.get()) {
            let published =
                cluster.get("services", name).await?["metadata"]["annotations"]["berth.dev/endpoints"].take();
            let endpoints: Vec<Endpoint> = serde_json::from_str(published.as_str().context("nothing is published")?)?;
            let answers = futures::future::join_all(endpoints.iter().map(Cluster::dial)).await;
            ensure!(answers.iter().flatten().any(|answer| answer == name), "{name} at {endpoints:?}: {answers:?}");
            dialled.set(dialled.get() + 1);
        }
        Ok(())
    };
    let drain = async {
        let said = cluster.operate(&["drain", "edge-1"]).await;
        is_drained.set(true);
        said
    };
    let crash = async {
        cluster.when("balancers", "edge-2", |balancer| balancer["status"]["used"].as_u64() > Some(0)).await?;
        first.process().kill().await?;
        cluster.spawn_berth("a")
    };
    let ((), said, second): (_, _, Controller) = tokio::try_join!(traffic, drain, crash)?;
    cluster.berth = Some(second);
    assert!(
        said.contains("edge-1: 0 of 50 claims moved") && said.ends_with("edge-1 is drained: 50 claims moved.\n"),
        "{said}"
    );
    assert!(dialled.get() >= 50);
    assert!(
        cluster
            .all_ready(50)
            .await?
            .values()
            .all(|endpoints| endpoints.len() == 1 && endpoints[0].balancer == "edge-2")
    );
    assert_eq!(cluster.nginx_listeners().await?.len(), 50);
    assert!(cluster.ask(&["history", "--balancer", "edge-1"]).await?.contains("berth-drain"));
    cluster.finish().await
}

#[tokio::test]
async fn a_dead_balancer_is_drained_and_abandoned_and_the_metrics_hold() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({"reclaimPolicy": "Delete", "portCooldown": "0"}))]).await?;
    cluster.apply([service("web", "edge", &["8000"]), pod("web-1", "web", &[])]).await?;
    cluster.backends(8000, &[format!("{}:8000", cluster.pod_ip("web-1").await?)]).await?;
    assert!(cluster.operate(&["abandon", "edge-1"]).await.unwrap_err().to_string().contains("removing nothing"));
    cluster.driver.react(|_, request| (request["lbInfo"]["id"] == "lb-1").then(|| Reaction::fail("it is dead")));
    assert!(cluster.operate(&["drain", "edge-1"]).await?.contains("berth abandon edge-1"));
    assert_eq!(cluster.ready_on("service-web", &[8000]).await?[0].balancer, "edge-2");
    assert!(
        cluster.operate(&["abandon", "edge-1"]).await?.contains("Abandoned listener 8000/TCP of service/default/web")
    );
    cluster.shows("balancers", "edge-1", "DriverFailing", "deleting the balancer failed").await?;
    assert!(cluster.operate(&["abandon", "edge-1"]).await?.contains("Abandoned balancer edge-1"));
    cluster.gone("balancers", "edge-1").await?;
    assert!(cluster.ask(&["history", "--balancer", "edge-1"]).await?.contains("berth-abandon"));

    let (metrics, files) = (cluster.metrics().await?, format!("{}/deploy/chart/files", chart::ROOT));
    // `.ci/run` has promtool check it.
    std::fs::write(format!("{}/metrics.txt", env!("CARGO_TARGET_TMPDIR")), &metrics)?;
    let alerts = format!("{files}/alerts.yaml");
    let text = std::fs::read_to_string(&alerts)? + &std::fs::read_to_string(format!("{files}/dashboard.json"))?;
    let words = |text: &str| {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').map(str::to_owned).collect::<BTreeSet<_>>()
    };
    let served = words(&metrics.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" "));
    // The tests of the nginx driver, the agent and the standby check their own.
    let is_controllers = |word: &String| {
        word.starts_with("berth_")
            && !["berth_nginx_", "berth_agent_", "berth_standby"].iter().any(|it| word.starts_with(it))
    };
    let named: Vec<_> = words(&text).into_iter().filter(is_controllers).collect();
    assert!(named.len() > 15 && named.iter().all(|name| served.contains(name)), "{named:?} against {metrics}");
    let manual = std::fs::read_to_string(format!("{}/docs/operations.md", chart::ROOT))?;
    assert!(text.lines().filter_map(|line| line.split_once("alert: ")).all(|(_, alert)| manual.contains(alert)));
    cluster.finish().await
}

#[tokio::test]
async fn the_nginx_driver_has_every_metric_that_its_alerts_name() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, without_berth: true, ..Setup::default() }).await?;
    let url = format!("{}/metrics", cluster.nginx.as_ref().context("no nginx")?.url().trim_end_matches('/'));
    let metrics = reqwest::Client::builder().no_proxy().build()?.get(url).send().await?.text().await?;
    let alerts = std::fs::read_to_string(format!("{}/deploy/chart/files/alerts.yaml", chart::ROOT))?;
    let words = alerts.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("berth_nginx_")).collect();
    assert!(named.len() >= 5);
    // That one appears with the first refusal, as the driver's own tests of floods show.
    for name in named.into_iter().filter(|name| *name != "berth_nginx_refused_total") {
        assert!(metrics.contains(name), "{name} is not in {metrics}");
    }
    cluster.hand_on().await
}
