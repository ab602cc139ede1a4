//! Each way to break a port shows the same cause everywhere, until it is repaired.

use std::time::Instant;

use berth_sandbox::READY_ANNOTATION;

use super::{console, doctor, lacks, sound};
use crate::support::manifests::*;
use crate::support::*;

struct Cause {
    service: &'static str,
    condition: &'static str,
    reason: &'static str,
    text: &'static str,
}

impl Cause {
    const fn new(service: &'static str, condition: &'static str, reason: &'static str, text: &'static str) -> Self {
        Self { service, condition, reason, text }
    }

    fn claim(&self) -> String {
        format!("service-{}", self.service)
    }

    async fn is_in_condition(&self, cluster: &Cluster) -> Result<String> {
        lacks(cluster, &self.claim(), self.condition, self.reason, self.text).await
    }

    async fn shows_everywhere(&self, cluster: &Cluster) -> Result<()> {
        let (Self { reason, text, .. }, object) = (self, format!("service/default/{}", self.service));
        let is_it = |problem: &Value| {
            let told = [&problem["message"], &problem["waits_for"]].map(|part| part.as_str().unwrap_or_default());
            problem["reason"] == *reason && told.concat().contains(text)
        };
        let message = self.is_in_condition(cluster).await?;
        wait_for(&format!("{reason} to show for {object}"), async || {
            let questions = [
                (format!("why?object={object}"), "waits"),
                (format!("search?text={object}"), "waiting"),
                ("state?brief=true".to_owned(), "problems"),
            ];
            for (question, list) in questions {
                let problems = console(cluster, &question).await?[list].take();
                ensure!(problems.as_array().unwrap().iter().any(is_it), "{question} has {problems}");
            }
            Ok(())
        })
        .await?;
        let why = cluster.ask(&["why", &object]).await?;
        assert!(why.contains(&format!("Reason:     {reason}")) && why.contains(text), "{why}");
        assert_eq!(why.matches("Reason:").count(), 1, "{why}");
        let row = cluster.plane.kubectl(&["get", "portclaim", &self.claim(), "-o", "wide"], "").await?;
        assert!(row.contains(reason) && row.contains(&message) && !row.contains("Serving"), "{row}");
        let (report, metrics) = (doctor(cluster).await, cluster.metrics().await?);
        assert!(report.contains(&format!("{object}: {message} ({reason})")), "{report}");
        let is_counted = |line: &str| line.starts_with("berth_problems{") && line.contains(reason);
        assert!(metrics.lines().any(is_counted), "{metrics}");
        Ok(())
    }

    async fn clears(&self, cluster: &Cluster) -> Result<()> {
        let object = format!("service/default/{}", self.service);
        sound(cluster, &self.claim()).await?;
        wait_for(&format!("{object} to wait for nothing"), async || {
            let waits = console(cluster, &format!("why?object={object}")).await?["waits"].take();
            ensure!(waits == json!([]), "it has {waits}");
            let why = cluster.ask(&["why", &object]).await?;
            Ok(ensure!(why.contains("waits for nothing"), "{why}"))
        })
        .await
    }
}

async fn nothing_is_wrong(cluster: &Cluster) -> Result<()> {
    cluster.settled().await?;
    assert_eq!(console(cluster, "state").await?["problems"], json!([]));
    assert_eq!(cluster.metric("berth_problems").await?, 0.0);
    let report = doctor(cluster).await;
    assert!(report.lines().all(|line| line.starts_with("ok")), "{report}");
    let rows = cluster.plane.kubectl(&["get", "portclaims", "--no-headers"], "").await?;
    assert!(rows.lines().all(|row| row.contains("Serving")), "{rows}");
    Ok(())
}

#[tokio::test]
async fn a_mistake_or_a_refusal_shows_everywhere_until_it_is_repaired() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let url = &cluster.driver.url;
    cluster.driver.react(|_, request| {
        (request["lbSpec"]["listenerPort"] == "8003").then(|| Reaction::fail("the listener quota is used up"))
    });
    let pools = [
        pool("edge", url, json!({})),
        pool("full", url, json!({"create": {"max": 0}})),
        pool("nodes", url, json!({"targetType": "NodePort"})),
    ];
    let on_nodes = |name, port| service(name, "nodes", &[port]).with(json!({"spec": {"type": "NodePort"}}));
    let services = [
        service("podless", "edge", &["8001"]),
        service("unready", "edge", &["8002"]),
        service("refused", "edge", &["8003"]),
        service("crowded", "full", &["8004"]),
        service("lost", "nowhere", &["8005"]),
        service("typo", "edge", &["8006"]).with(annotated(json!({"berth.dev/ports": "70000"}))),
        service("misnamed", "edge", &[]).with(json!({"spec": {"ports": [{"port": 8007, "targetPort": "tcp-80"}]}})),
        on_nodes("nodeless", "8008"),
        on_nodes("hollow", "8009"),
    ];
    let pods = ["refused", "crowded", "lost", "typo", "misnamed", "nodeless"].map(|name| pod(name, name, &[]));
    let unready = pod("unready", "unready", &[]).with(annotated(json!({READY_ANNOTATION: "false"})));
    let exclude_nodes = async |label: &str| cluster.plane.kubectl(&["label", "nodes", "--all", label], "").await;
    exclude_nodes("node.kubernetes.io/exclude-from-external-load-balancers=true").await?;
    cluster.apply(pools.into_iter().chain(pods).chain([unready]).chain(services)).await?;

    let causes = [
        Cause::new("podless", "BackendsAvailable", "NoPodsMatch", "no pod matches the selector app=podless"),
        Cause::new("unready", "BackendsAvailable", "NoReadyPods", "selector app=unready is ready"),
        Cause::new("misnamed", "BackendsAvailable", "NoPodsMatch", "a port named \"tcp-80\""),
        Cause::new("nodeless", "BackendsAvailable", "NoEligibleNodes", "every node is excluded"),
        Cause::new("refused", "Ready", "DriverFailing", "the listener quota is used up"),
        Cause::new("crowded", "Ready", "PoolFull", "may create no more than 0"),
        Cause::new("lost", "Ready", "UnknownPool", "these pools admit namespace default: edge, full, nodes"),
        Cause::new("typo", "Ready", "InvalidAnnotation", "70000"),
    ];
    for cause in &causes {
        cause.shows_everywhere(&cluster).await?;
    }

    cluster.driver.heal();
    exclude_nodes("node.kubernetes.io/exclude-from-external-load-balancers-").await?;
    cluster.apply([pod("podless", "podless", &[]), pod("named", "misnamed", &["80"])]).await?;
    cluster.apply([service("lost", "edge", &["8005"]), service("typo", "edge", &["8006"])]).await?;
    cluster.patch("pods", "unready", annotated(json!({READY_ANNOTATION: null}))).await?;
    cluster.patch("balancerpools", "full", json!({"spec": {"create": {"max": 1}}})).await?;
    for cause in &causes {
        cause.clears(&cluster).await?;
    }

    // Its node ports are registered, and still lead nowhere.
    let hollow = Cause::new("hollow", "BackendsAvailable", "NoPodsMatch", "app=hollow");
    cluster.settled().await?;
    assert_eq!(cluster.driver.listeners()[&8009].len(), 3);
    hollow.shows_everywhere(&cluster).await?;
    cluster.apply([pod("hollow", "hollow", &[])]).await?;
    hollow.clears(&cluster).await?;
    nothing_is_wrong(&cluster).await?;

    let deleted = Instant::now();
    for name in ["podless", "hollow"] {
        cluster.delete("pods", name).await?;
        lacks(&cluster, &format!("service-{name}"), "BackendsAvailable", "NoPodsMatch", name).await?;
    }
    println!("the loss of the last pods showed after {:?}", deleted.elapsed());
    cluster.finish().await
}

/// Nothing in the cluster changes here, and the drift check is ten minutes away.
#[tokio::test]
async fn a_driver_that_is_down_or_emptied_shows_everywhere_until_it_is_refilled() -> Result<()> {
    let mut cluster = Cluster::with_nginx().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({"maxListeners": 1}))]).await?;
    let mut endpoints = Vec::new();
    for name in ["first", "second"] {
        cluster.apply([pod(name, name, &["8000"]), service(name, "edge", &["8000"])]).await?;
        endpoints.push((name, cluster.ready(&format!("service-{name}")).await?.remove(0)));
    }
    let all_answer = async |cluster: &Cluster| {
        futures::future::try_join_all(endpoints.iter().map(|(name, endpoint)| cluster.answers(endpoint, name))).await
    };
    let come_back_empty = async |cluster: &mut Cluster| {
        let nginx = cluster.nginx.as_mut().context("no nginx")?;
        nginx.process().terminate().await?;
        std::fs::remove_dir_all(nginx.data_dir())?;
        nginx.restart().await
    };
    all_answer(&cluster).await?;

    cluster.nginx.as_ref().context("no nginx")?.process().terminate().await?;
    let (down, stopped) =
        (Cause::new("second", "DriverReachable", "DriverFailing", "listLoadBalancer"), Instant::now());
    down.is_in_condition(&cluster).await?;
    println!("the driver's silence showed after {:?}", stopped.elapsed());
    down.shows_everywhere(&cluster).await?;
    wait_for("the other claim to fail too", async || {
        let report = doctor(&cluster).await;
        Ok(ensure!(report.contains("FAIL  service/default/first"), "{report}"))
    })
    .await?;
    let port = console(&cluster, "why?object=service/default/first").await?["ports"][0].take();
    assert!(port["failure"].is_string(), "{port}");
    cluster.nginx.as_mut().context("no nginx")?.restart().await?;
    down.clears(&cluster).await?;

    // The refill is held up, or it would be over before anyone could look.
    cluster.driver.react_to("createLoadBalancer", Reaction::Reply(json!({"status": "Running", "msg": "soon"})));
    come_back_empty(&mut cluster).await?;
    let emptied = Cause::new("first", "Ready", "ListenerLost", "the driver has lost a listener");
    emptied.shows_everywhere(&cluster).await?;
    cluster.driver.heal();
    emptied.clears(&cluster).await?;
    all_answer(&cluster).await?;

    cluster.settled().await?;
    come_back_empty(&mut cluster).await?;
    let back = Instant::now();
    all_answer(&cluster).await?;
    println!("every port answered again after {:?}", back.elapsed());
    for (name, endpoint) in &endpoints {
        assert_eq!(cluster.ready(&format!("service-{name}")).await?[0], *endpoint);
    }
    nothing_is_wrong(&cluster).await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_policy_that_refuses_the_repair_of_a_slice_shows_everywhere() -> Result<()> {
    const POLICIES: &str = "admissionregistration.k8s.io/v1";
    const WORDS: &str = "no new slices this week";
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": ["203.0.113.7"]}});
    cluster
        .apply([pool("edge", "", json!({"driver": driver, "create": {"max": 1}})), service("web", "edge", &["7000"])])
        .await?;
    cluster.run(pod("web", "web", &[]), "198.18.0.1").await?;
    sound(&cluster, "service-web").await?;

    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["endpointslices"], "operations": ["CREATE"]});
    let validations = json!([{"expression": "false", "message": WORDS}]);
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let object = json!({"apiVersion": POLICIES, "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
        cluster.plane.apply(&object.to_string()).await?;
    }
    let slices = "discovery.k8s.io/v1/endpointslices";
    let probe = json!({"metadata": {"name": "probe"}, "addressType": "IPv4"});
    wait_for("the policy to hold", async || {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?dryRun=All";
        Ok(ensure!(format!("{:?}", cluster.request("POST", path, "application/json", &probe).await).contains(WORDS)))
    })
    .await?;
    cluster.delete(slices, &format!("{NAMESPACE}/edge-1-tcp-7000")).await?;
    let cause = Cause::new("web", "BackendsRegistered", "DriverFailing", WORDS);
    cause.shows_everywhere(&cluster).await?;

    cluster.plane.kubectl(&["delete", "validatingadmissionpolicybinding", "frozen"], "").await?;
    cause.clears(&cluster).await?;
    cluster.finish().await
}
