//! Tencent's listeners, rules and targets.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::Op;
use berth_actors::model::{ListenerKey, Protocol};
use futures::future::join_all;
use serde_json::json;

use super::bench::{Bench, driver, map, node, pod, rule, tcp};
use super::stand_in::{Cloud, Fault, Target};
use crate::support::{apply, on_the_rig};

#[apply(on_the_rig)]
async fn settings_are_sent_reported_and_undone() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    let health = r#"{"enabled": true, "timeout": 3, "intervalTime": 10, "healthNum": 4, "httpCode": 2}"#;
    let settings =
        [("scheduler", "least_conn"), ("sessionTime", "60"), ("healthCheck", health), ("idleTimeout", "100")];
    assert!(bench.listen(&tcp(53), map(settings)).await.unenforced.is_empty());
    let sent = bench.instance().listeners[0].settings.clone();
    assert_eq!(
        json!([sent["Scheduler"], sent["SessionExpireTime"], sent["IdleConnectTimeout"]]),
        json!(["LEAST_CONN", 60, 100])
    );
    assert_eq!(
        sent["HealthCheck"],
        json!({"HealthSwitch": 1, "TimeOut": 3, "IntervalTime": 10, "HealthNum": 4, "UnHealthNum": 3})
    );

    bench.grant(&tcp(53), map([("healthCheck", r#"{"enabled": false}"#), ("proxyProtocol", "false")]));
    assert!(bench.done(Op::UpdateListener(tcp(53))).await.unenforced.is_empty());
    let sent = bench.instance().listeners[0].settings.clone();
    assert_eq!(
        json!([sent["Scheduler"], sent["SessionExpireTime"], sent["IdleConnectTimeout"]]),
        json!(["WRR", 0, 900])
    );
    assert_eq!(sent["HealthCheck"], json!({"HealthSwitch": 0}));

    let beyond = map([("scheduler", "ip_hash"), ("proxyProtocol", "true"), ("idleTimeout", "5000")]);
    let answer = bench.listen(&ListenerKey::new(53, Protocol::Udp), beyond).await;
    assert_eq!(answer.unenforced, ["idleTimeout", "proxyProtocol", "scheduler"]);
    assert!(bench.instance().listener("UDP", 53).is_some());
}

#[apply(on_the_rig)]
async fn a_setting_that_must_not_be_ignored_opens_no_port() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    let secure = rule(Protocol::Https, 443, "a.example", "/");
    for (key, name, value) in [
        (&tcp(80), "sourceRanges", "10.0.0.0/8"),
        (&tcp(80), "sessionTime", "5"),
        (&tcp(80), "scheduler", "random"),
        (&tcp(80), "healthCheck", r#"{"timeout": 5}"#),
        (&secure, "tls", ""),
        (&secure, "tls", r#"{"mode": "mutual", "certId": "a"}"#),
        (&secure, "tls", r#""PRIVATE""#),
    ] {
        bench.grant(key, map([(name, value)]));
        assert!(!bench.fails(Op::CreateListener(key.clone()), name).await.contains("PRIVATE"));
    }
    assert_eq!(bench.cloud.account().writes(), 0);
}

#[apply(on_the_rig)]
async fn a_foreign_listener_is_listed_and_never_touched() {
    let (mut bench, id) = Bench::existing(Cloud::Tencent);
    bench.cloud.account().add_listener(&id, "TCP", 80);
    bench.cloud.account().add_listener(&id, "HTTP", 81);
    bench.cloud.account().add_rule(&id, 81, "a.example", "/");
    bench.cloud.account().add_listener(&id, "TCP", 90).settings = json!({"EndPort": 92});
    let keys = [tcp(80), rule(Protocol::Http, 81, "a.example", "/"), tcp(92)];
    for key in &keys {
        let grant = bench.grant(key, map([])).id.clone();
        bench.fails(Op::CreateListener(key.clone()), "is taken by listener").await;
        bench.done(Op::DeleteListener(key.clone())).await;
        let listed = &bench.survey().await.listeners[key];
        assert!(!listed.marked && listed.id.as_ref().is_some_and(|id| *id != grant));
    }
    assert_eq!(bench.cloud.account().writes(), 0);
}

#[apply(on_the_rig)]
async fn a_listener_whose_reply_was_lost_is_found_by_its_mark() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    bench.cloud.account().limits.task_time = Duration::from_millis(300);
    bench.cloud.account().inject("CreateListener", Fault::LoseReply);
    let grant = bench.grant(&tcp(80), map([])).id.clone();
    bench.done(Op::CreateListener(tcp(80))).await;

    bench.driver = driver(&bench.cloud, &bench.cluster);
    let listed = &bench.survey().await.listeners[&tcp(80)];
    assert!(listed.marked && listed.id == Some(grant));
    bench.done(Op::CreateListener(tcp(80))).await;
    assert_eq!(bench.cloud.account().writes(), 1);
    bench.done(Op::DeleteListener(tcp(80))).await;
    assert!(bench.instance().listeners.is_empty());
}

#[apply(on_the_rig)]
async fn writes_wait_for_the_lock_and_survive_a_failed_task() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    bench.cloud.account().inject("CreateListener", Fault::Refuse("FailedOperation.ResourceInOperating"));
    bench.cloud.account().inject("CreateListener", Fault::FailTask);
    bench.grant(&tcp(80), map([]));
    bench.fails(Op::CreateListener(tcp(80)), "the task failed").await;
    bench.listen(&tcp(80), map([])).await;
    bench.cloud.account().instances.clear();
    bench.done(Op::DeleteListener(tcp(80))).await;
}

#[apply(on_the_rig)]
async fn one_bad_item_does_not_fail_its_batch() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    // The stand-in reserves port 843.
    (840..848).for_each(|port| _ = bench.grant(&tcp(port), map([])));
    let results = join_all((840..848).map(|port| bench.finish(Op::CreateListener(tcp(port))))).await;
    assert!(results[3].as_ref().is_err_and(|message| message.contains("PortCheckFailed")));
    assert_eq!(bench.instance().listeners.len(), 7);

    bench.listen(&tcp(840), map([])).await;
    let mut holders = vec![bench.hold(&tcp(840), pod("192.0.2.1"), map([])).await];
    for host in 1..=7 {
        holders.push(bench.hold(&tcp(840), pod(&format!("10.0.0.{host}")), map([])).await);
    }
    let results = join_all(holders.into_iter().map(|holder| bench.finish(Op::Register(Some(tcp(840)), holder)))).await;
    assert!(results[0].as_ref().is_err_and(|message| message.contains("FailListenerIdSet")));
    assert!(results[1..].iter().all(Result::is_ok));
    assert_eq!(bench.instance().listener("TCP", 840).unwrap().targets.len(), 7);
}

#[apply(on_the_rig)]
async fn nodes_are_machines_pods_are_ips_and_foreign_targets_stay() {
    let (mut bench, id) = Bench::existing(Cloud::Tencent);
    let key = tcp(80);
    bench.listen(&key, map([])).await;
    let foreign = Target { ip: "10.9.9.9".into(), port: 8080, weight: 1, machine: None };
    bench.cloud.account().instance(&id).listeners[0].targets.push(foreign.clone());
    let mut holders = vec![bench.hold(&key, pod("10.0.0.1"), map([("weight", "0")])).await];
    for host in 1..=7 {
        bench.cloud.account().machines.insert(format!("10.1.0.{host}"), format!("ins-{host}"));
        holders.push(bench.hold(&key, node(&format!("10.1.0.{host}")), map([])).await);
    }
    holders.push(bench.hold(&key, node("10.1.0.99"), map([])).await);
    join_all(holders.iter().map(|holder| bench.done(Op::Register(Some(key.clone()), holder.clone())))).await;
    let target =
        |ip: &str| bench.instance().listeners[0].targets.iter().find(|target| target.ip == ip).cloned().unwrap();
    assert_eq!(target("10.0.0.1"), Target { ip: "10.0.0.1".into(), port: 8080, weight: 0, machine: None });
    assert_eq!(
        target("10.1.0.7"),
        Target { ip: "10.1.0.7".into(), port: 30080, weight: 10, machine: Some("ins-7".into()) }
    );
    assert_eq!(target("10.1.0.99").machine, None);
    let listed = bench.survey().await.listeners[&key].backends.clone().unwrap();
    let held = &bench.balancer.listeners[&key].backends.wanted;
    assert!(holders.iter().all(|holder| listed.contains(held[holder].address.as_deref().unwrap())));

    let heavier = bench.hold(&key, node("10.1.0.7"), map([("weight", "70")])).await;
    bench.done(Op::Register(Some(key.clone()), heavier)).await;
    assert!(bench.instance().listeners[0].targets.iter().any(|target| target.weight == 70));
    for _ in 0..2 {
        join_all(holders.iter().map(|holder| bench.done(Op::Deregister(Some(key.clone()), holder.clone())))).await;
    }
    assert_eq!(bench.instance().listeners[0].targets, [foreign]);
    assert_eq!(bench.cloud.account().writes(), 4);
}

#[apply(on_the_rig)]
async fn removals_go_first() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    bench.listen(&tcp(80), map([])).await;
    let (old, new) =
        (bench.hold(&tcp(80), pod("10.0.0.1"), map([])).await, bench.hold(&tcp(80), pod("10.0.0.2"), map([])).await);
    bench.done(Op::Register(Some(tcp(80)), old.clone())).await;
    bench.grant(&tcp(81), map([]));
    bench.cloud.account().exchanges.clear();
    join_all(
        [Op::CreateListener(tcp(81)), Op::Register(Some(tcp(80)), new), Op::Deregister(Some(tcp(80)), old)]
            .map(|op| bench.done(op)),
    )
    .await;
    let account = bench.cloud.account();
    let writes = account.exchanges.iter().filter(|exchange| exchange.is_write()).map(|exchange| &exchange.action);
    assert!(writes.eq(["BatchDeregisterTargets", "BatchRegisterTargets", "CreateListener"]));
}

#[apply(on_the_rig)]
async fn rules_share_a_listener_that_goes_with_the_last() {
    let (mut bench, _) = Bench::existing(Cloud::Tencent);
    let keys = [("a.example", "/"), ("b.example", "/"), ("b.example", "/api")]
        .map(|(host, path)| rule(Protocol::Https, 443, host, path));
    let inline =
        r#"{"mode": "mutual", "certServerKey": "PRIVATE", "certServerContent": "C", "certCilentCaContent": "CA"}"#;
    bench.grant(&keys[0], map([("tls", inline)]));
    bench.cloud.account().inject("CreateRule", Fault::Refuse("InvalidParameterValue"));
    assert!(!bench.fails(Op::CreateListener(keys[0].clone()), "InvalidParameterValue").await.contains("PRIVATE"));
    assert!(bench.survey().await.listeners.is_empty());

    let first = bench.listen(&keys[0], map([("tls", inline), ("scheduler", "ip_hash")])).await;
    bench.listen(&keys[1], map([("tls", r#"{"certId": "one"}"#)])).await;
    bench.grant(&keys[2], map([("tls", r#"{"mode": "mutual", "certId": "one", "certCaId": "ca"}"#)]));
    bench.fails(Op::CreateListener(keys[2].clone()), "mutual TLS").await;
    assert_eq!(bench.listen(&keys[2], map([("tls", r#"{"certId": "two"}"#)])).await.unenforced, ["tls.certId"]);
    bench.done(Op::UpdateListener(keys[2].clone())).await;
    let holder = bench.hold(&keys[0], pod("10.0.0.1"), map([])).await;
    bench.done(Op::Register(Some(keys[0].clone()), holder)).await;

    let [listener] = &bench.instance().listeners[..] else { panic!("the rules share no listener") };
    assert_eq!(first.handle, map([("listenerId", &listener.id), ("locationId", &listener.rules[0].id)]));
    assert_eq!(
        (&listener.rules[0].settings["Certificate"]["CertCaContent"], listener.rules[0].targets.len()),
        (&json!("CA"), 1)
    );
    assert_eq!(listener.rules[1].settings["Certificate"]["CertId"], "two");
    assert!(bench.survey().await.listeners.keys().eq(&keys));

    bench.grant(&keys[2], map([("tls", r#"{"mode": "mutual", "certId": "two", "certCaId": "ca"}"#)]));
    bench.done(Op::UpdateListener(keys[2].clone())).await;
    assert_eq!(bench.done(Op::UpdateListener(keys[1].clone())).await.unenforced, ["tls.certId"]);
    assert_eq!(bench.instance().listeners[0].rules[2].settings["Certificate"]["SSLMode"], "MUTUAL");
    for (key, left) in keys.into_iter().zip([Some(2), Some(1), None]) {
        bench.done(Op::DeleteListener(key)).await;
        assert_eq!(bench.instance().listener("HTTPS", 443).map(|listener| listener.rules.len()), left);
    }
}

#[apply(on_the_rig)]
async fn an_adopted_listener_is_used_as_it_is() {
    let (mut bench, id) = Bench::existing(Cloud::Tencent);
    let listener = bench.cloud.account().add_listener(&id, "HTTPS", 443).id.clone();
    let certificate = json!({"SSLMode": "UNIDIRECTIONAL", "CertId": "one"});
    bench.cloud.account().instance(&id).listeners[0].settings = json!({"SniSwitch": 0, "Certificate": certificate});
    let location = bench.cloud.account().add_rule(&id, 443, "a.example", "/").id.clone();
    let [old, new] = ["a.example", "b.example"].map(|host| rule(Protocol::Https, 443, host, "/"));
    let settings = map([("tls", r#"{"certId": "one"}"#)]);
    let grant = bench.grant(&old, settings.clone());
    (grant.adopted, grant.handle) = (true, Some(Arc::new(map([("listenerId", &listener), ("locationId", &location)]))));
    assert!(bench.survey().await.listeners.keys().eq([&old]));

    bench.done(Op::UpdateListener(old.clone())).await;
    assert_eq!(bench.listen(&new, settings).await.handle["listenerId"], listener);
    bench.grant(&new, map([("tls", r#"{"certId": "two"}"#)]));
    assert_eq!(bench.done(Op::UpdateListener(new.clone())).await.unenforced, ["tls.certId"]);
    bench.done(Op::DeleteListener(old)).await;
    bench.done(Op::DeleteListener(new)).await;
    let account = bench.cloud.account();
    assert_eq!((account.calls("CreateListener"), account.instances[0].listeners.len()), (0, 0));
}
