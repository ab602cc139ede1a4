//! Bad objects and bad drivers: each shows its cause, disturbs nobody else, and heals.

use crate::support::manifests::*;
use crate::support::*;

#[apply(on_the_rig)]
async fn a_bad_service_shows_its_cause_and_heals() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let url = &cluster.driver.url;
    let narrow = json!({"namespaces": null, "namespaceSelector": {"matchLabels": {"edge": "yes"}}});
    let (edge, full) =
        (pool("edge", url, json!({"maxListeners": 20})), pool("full", url, json!({"create": {"max": 0}})));
    cluster.apply([edge, full, pool("narrow", url, narrow), service("good", "edge", &["7000"])]).await?;
    let good = cluster.ready("service-good").await?;

    let many: Vec<_> = (9000..9021).map(|port| port.to_string()).collect();
    let picking =
        |name, ports: &str| service(name, "edge", &["8000"]).with(annotated(json!({"berth.dev/ports": ports})));
    let cases = [
        (service("unknown", "nope", &["8000"]), "UnknownPool", "\"nope\""),
        (service("blank", "", &["8000"]), "UnknownPool", "\"\""),
        (service("outsider", "narrow", &["8000"]), "NamespaceNotAllowed", "namespace default"),
        (service("crowded", "full", &["8000"]), "PoolFull", "no more than 0"),
        (service("sctp", "edge", &["8000", "8001/SCTP"]), "UnsupportedProtocol", "port 8001 is SCTP"),
        (service("portless", "edge", &[]).with(json!({"spec": {"clusterIP": "None"}})), "NoPorts", "has no ports"),
        (service("wide", "edge", &many.iter().map(String::as_str).collect::<Vec<_>>()), "TooManyPorts", "needs 21"),
        (picking("absent", "81"), "PortNotFound", "no port 81"),
        (picking("huge", "70000"), "InvalidAnnotation", "70000"),
        (
            picking("unsure", "8000").with(annotated(json!({"berth.dev/exact-ports": "maybe"}))),
            "InvalidAnnotation",
            "maybe",
        ),
    ];
    cluster.apply(cases.iter().map(|(service, ..)| service.clone())).await?;
    for (service, reason, text) in &cases {
        let name = service["metadata"]["name"].as_str().unwrap();
        cluster.shows("portclaims", &format!("service-{name}"), reason, text).await?;
        cluster.event(name, reason, text).await?;
    }
    assert_eq!(cluster.driver.listeners().len(), 1);

    cluster.apply([pool("nope", url, json!({}))]).await?;
    cluster.patch("namespaces", "default", json!({"metadata": {"labels": {"edge": "yes"}}})).await?;
    cluster.patch("balancerpools", "full", json!({"spec": {"create": {"max": 1}}})).await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"maxListeners": 21}})).await?;
    let mended = ["blank", "sctp", "portless", "absent", "huge", "unsure"];
    cluster.apply(mended.map(|name| service(name, "edge", &["8000"]))).await?;
    assert_eq!(cluster.all_ready(cases.len() + 1).await?["service-good"], good);
    cluster.finish().await
}

#[tokio::test]
async fn a_bad_driver_shows_its_cause_and_heals() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let (bad, elsewhere) = (TestDriver::in_memory().await, TestDriver::in_memory().await);
    let closed = format!("http://127.0.0.1:{}", berth_sandbox::free_port()?);
    let impatient = json!({"driver": {"webhook": {"timeout": "2s"}}});
    cluster.apply([pool("good", &cluster.driver.url, json!({})), pool("bad", &closed, impatient)]).await?;
    cluster.apply([service("first", "bad", &["7000"])]).await?;
    cluster.shows("portclaims", "service-first", "DriverFailing", "Connection refused").await?;
    cluster.shows("balancerpools", "bad", "DriverFailing", "Connection refused").await?;
    cluster.patch("balancerpools", "bad", json!({"spec": {"driver": {"webhook": {"url": bad.url}}}})).await?;
    cluster.ready("service-first").await?;

    let cases = [
        (Reaction::Hang, "no answer in 2s"),
        (Reaction::LoseReply, "no answer in 2s"),
        (Reaction::Text("<html>"), "not a JSON object"),
        (Reaction::Flood, "larger than 1 MiB"),
        (Reaction::Status(500), "HTTP 500"),
        (Reaction::Redirect(format!("{}/createLoadBalancer", elsewhere.url)), "HTTP 307"),
        (Reaction::Reply(json!({"status": "Maybe"})), "\"Maybe\""),
        (Reaction::Reply(json!({"status": "Succ", "lbInfo": [1]})), "lbInfo has the wrong type"),
        (Reaction::Reply(json!({"STATUS": "Fail", "Msg": "quota ".repeat(50_000)})), "quota quota"),
    ];
    let reactions: Vec<_> = cases.iter().map(|(reaction, _)| reaction.clone()).collect();
    bad.react(move |_, request| {
        reactions.get(request["lbSpec"]["listenerPort"].as_str()?.parse::<usize>().ok()? - 8000).cloned()
    });
    cluster
        .apply((0..cases.len()).map(|index| service(&format!("s{index}"), "bad", &[&format!("{}", 8000 + index)])))
        .await?;
    for (index, (_, text)) in cases.iter().enumerate() {
        cluster.shows("portclaims", &format!("service-s{index}"), "DriverFailing", text).await?;
    }
    cluster.apply([service("neighbour", "bad", &["9000"]), service("other", "good", &["9000"])]).await?;
    cluster.ready("service-neighbour").await?;
    cluster.ready("service-other").await?;

    bad.heal();
    cluster.all_ready(cases.len() + 3).await?;
    assert_eq!((bad.made().len(), elsewhere.calls().len()), (cases.len() + 3, 0));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_creation_whose_reply_was_lost_is_found_and_deleted() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.driver.react_to("createLoadBalancer", Reaction::LoseReply);
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({"reclaimPolicy": "Delete", "portCooldown": "0"})),
            service("web", "edge", &["8000"]),
        ])
        .await?;
    wait_for("the creation", async || Ok(ensure!(cluster.driver.made().len() == 1))).await?;
    cluster.kill_berth().await?;
    cluster.delete("services", "web").await?;
    cluster.driver.heal();
    cluster.start_berth().await?;
    cluster.gone("balancers", "edge-1").await?;
    assert_eq!(cluster.driver.made(), []);
    cluster.finish().await
}

#[tokio::test]
async fn a_token_and_a_ca_come_from_a_secret_and_reach_nothing_else() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = tokio_rustls::rustls::pki_types::PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let tls = tokio_rustls::rustls::ServerConfig::builder_with_provider(
        tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(vec![cert.der().clone()], key)?;
    let (listener, acceptor) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await?,
        tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(tls)),
    );
    let (url, behind) = (format!("https://{}", listener.local_addr()?), cluster.driver.url.replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (client, server) = (acceptor.accept(client), tokio::net::TcpStream::connect(behind.clone()));
            tokio::spawn(async { tokio::io::copy_bidirectional(&mut client.await?, &mut server.await?).await });
        }
    });

    let private = json!({"spec": {"containers": [{"name": "app", "image": "app", "env": [{"name": "KEY", "value": "pod-s3cret"}]}]}});
    cluster
        .apply([
            pool("edge", &url, json!({"driver": {"webhook": {"secretName": "edge"}}})),
            service("web", "edge", &["8000"]),
        ])
        .await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "no Secret berth-system/edge").await?;
    cluster.driver.react_to("createLoadBalancer", Reaction::fail("refused old-s3cret"));
    cluster.apply([secret("edge", json!({"token": "old-s3cret\n", "ca.crt": cert.pem()}))]).await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "refused [token]").await?;
    cluster.driver.react_to("createLoadBalancer", Reaction::fail("refused"));
    cluster
        .apply([
            secret("edge", json!({"token": "\u{feff}new-s3cret", "ca.crt": cert.pem()})),
            pod("web-1", "web", &[]).with(private),
        ])
        .await?;
    wait_for("the new token", async || {
        Ok(ensure!(cluster.driver.calls().last().unwrap().authorization.as_deref() == Some("Bearer new-s3cret")))
    })
    .await?;
    cluster.driver.heal();
    cluster.backends(8000, &[format!("{}:8000", cluster.pod_ip("web-1").await?)]).await?;
    let described = cluster.driver.requests("generateBackendAddr")[0].to_string();
    assert!(described.contains("web-1") && !described.contains("pod-s3cret"), "{described}");

    let backup = cluster.dir.path().join("backup");
    cluster.ask(&["log", "backup", backup.to_str().unwrap()]).await?;
    let written =
        cluster.plane.kubectl(&["get", "balancerpools,balancers,portclaims,events", "-A", "-o", "json"], "").await?;
    for text in
        [String::from_utf8_lossy(&std::fs::read(backup)?).into_owned(), written, cluster.berth().process().log()]
    {
        assert!(!text.contains("s3cret"));
    }
    cluster.finish().await
}
