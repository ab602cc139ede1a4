//! Has the vendors' SDKs judge every kind of request that the drivers make, and the replies.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use berth_actors::model::Protocol;
use berth_actors::model::balancer::Op;
use serde_json::json;

use super::bench::{Bench, map, node, pod, rule, tcp};
use super::stand_in::{Cloud, Exchange};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/clouds/sdk");
const TOKEN: &str = "dummy-token";
/// Tencent's 19, Alibaba's 5 and Huawei's 9.
const ACTIONS: usize = 33;

fn with_token(cloud: Cloud, request: serde_json::Value) -> Bench {
    let bench = Bench::new(cloud, request);
    bench.cloud.account().token = Some(TOKEN.into());
    *bench.cluster.secret.lock() = bench.cloud.credentials();
    bench
}

async fn tencent() -> Vec<Exchange> {
    let request = json!({
        "LoadBalancerType": "INTERNAL", "VpcId": "vpc-1", "SubnetId": "subnet-1", "ProjectId": "0", "LoadBalancerName": "游戏",
        "internetaccessible": {"internetmaxbandwidthout": "10"}, "AdoptByName": true,
    });
    let mut bench = with_token(Cloud::Tencent, request);
    bench.create().await;
    bench.cloud.account().public_ips.insert("eip-1".into(), "203.0.113.9".into());
    bench.cloud.account().instances[0].public_ip = Some("eip-1".into());
    bench.survey().await;
    bench.cloud.account().machines.insert("10.1.0.1".into(), "ins-1".into());
    let keys = [tcp(80), rule(Protocol::Https, 443, "*.example", "/"), rule(Protocol::Https, 443, "b.example", "/")];
    let settings = [
        map([("idleTimeout", "60")]),
        map([("tls", r#"{"mode": "mutual", "certId": "a", "certCaId": "b"}"#)]),
        map([(
            "tls",
            r#"{"mode": "mutual", "certServerKey": "K", "certServerContent": "C", "certClientCaContent": "A"}"#,
        )]),
    ];
    for (key, settings) in keys.iter().zip(settings) {
        bench.listen(key, settings).await;
        bench.done(Op::UpdateListener(key.clone())).await;
    }
    for weight in ["10", "20"] {
        let (node, pod) = (node("10.1.0.1"), pod("10.0.0.1"));
        let node = bench.hold(&keys[0], node, map([("weight", weight)])).await;
        let pod = bench.hold(&keys[1], pod, map([("weight", weight)])).await;
        tokio::join!(
            bench.done(Op::Register(Some(tcp(80)), node)),
            bench.done(Op::Register(Some(keys[1].clone()), pod))
        );
    }
    let holder = bench.hold(&keys[1], pod("10.0.0.1"), map([])).await;
    bench.done(Op::Deregister(Some(keys[1].clone()), holder)).await;
    for key in keys {
        bench.done(Op::DeleteListener(key)).await;
    }
    bench.done(Op::DeleteBalancer).await;
    bench.cloud.account().exchanges.clone()
}

async fn instance_only(cloud: Cloud, request: serde_json::Value) -> Vec<Exchange> {
    let mut bench = with_token(cloud, request);
    let handle = bench.create().await;
    bench.cloud.account().limits.page = 1;
    for port in [80, 81] {
        bench.cloud.account().add_listener(&handle["id"], "TCP", port);
    }
    bench.survey().await;
    if cloud == Cloud::Huawei {
        let group = {
            let listener = &mut bench.cloud.account().instances[0].listeners[0];
            listener.name = "web_TCP_80".into();
            format!("pool-{}", listener.id)
        };
        bench.cloud.account().backend_groups.insert(group);
        for port in [80, 81] {
            bench.done(Op::DeleteListener(tcp(port))).await;
        }
        // The other is not named as the controller names its own.
        assert!(bench.instance().listeners.iter().map(|listener| listener.port).eq([81]));
    }
    bench.cloud.account().instances[0].listeners.clear();
    bench.done(Op::DeleteBalancer).await;
    bench.cloud.account().exchanges.clone()
}

/// The checker's complaints, one a line.
fn check(python: &Path, exchanges: &[Exchange]) -> String {
    let input = tempfile::NamedTempFile::new().unwrap();
    let document = json!({"id": "dummy-key-id", "secret": "dummy-key-secret", "exchanges": exchanges});
    fs::write(&input, document.to_string()).unwrap();
    let output = Command::new(python).arg(Path::new(FOLDER).join("check.py")).arg(input.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_sdks_accept_every_request_and_read_every_reply() {
    let publicip = json!({"network_type": "5_bgp", "bandwidth": {"size": 10, "charge_mode": "traffic"}});
    let dedicated = json!({"availability_zone_list": ["a"], "deletion_protection_enable": true, "publicip": publicip});
    let (python, tencent, alibaba, dedicated, shared) = tokio::join!(
        tokio::task::spawn_blocking(|| crate::python::with_packages("cloud-sdks", include_str!("requirements.txt"))),
        tencent(),
        instance_only(Cloud::Alibaba, json!({"DeleteProtection": "on", "Tag": [{"Key": "a b", "Value": "/*~游"}]})),
        instance_only(Cloud::Huawei, dedicated),
        instance_only(Cloud::Huawei, json!({"vip_subnet_id": "subnet-1", "publicip": publicip})),
    );
    let mut exchanges = [tencent, alibaba, dedicated, shared].concat();
    let actions: BTreeSet<_> = exchanges.iter().map(|it| format!("{:?} {}", it.cloud, it.action)).collect();
    assert_eq!(actions.len(), ACTIONS, "{actions:#?}");

    // A spoiled copy for each cloud shows that the checker can fail.
    let mut expected = String::new();
    for cloud in [Cloud::Tencent, Cloud::Alibaba, Cloud::Huawei] {
        let mut spoiled =
            exchanges.iter().find(|it| it.cloud == cloud && it.action == "CreateLoadBalancer").unwrap().clone();
        match cloud {
            Cloud::Alibaba => drop(spoiled.query.insert("Misspelt".into(), "1".into())),
            _ => spoiled.body = spoiled.body.replacen('{', r#"{"Misspelt":1,"#, 1),
        }
        spoiled.reply = spoiled
            .reply
            .to_string()
            .replace("DealName", "Deal")
            .replace("Address", "Ip")
            .replace("\"id", "\"ID")
            .parse()
            .unwrap();
        expected.extend(["signature", "request", "reply"].map(|part| format!("{cloud:?} CreateLoadBalancer {part}\n")));
        exchanges.push(spoiled);
    }
    let complaints = check(&python.unwrap().unwrap(), &exchanges);
    let subjects: String = complaints.lines().map(|line| format!("{}\n", line.split(':').next().unwrap())).collect();
    assert_eq!(subjects, expected, "{complaints}");
}
