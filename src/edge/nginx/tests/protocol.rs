//! The hooks' contract: idempotency, conflicts, ownership and tokens.

use futures::future::join_all;
use tokio::net::{TcpListener, UdpSocket};

use super::peers::{ask, fetch, tcp_backend};
use super::*;
use crate::support::PortSet;

#[tokio::test]
async fn balancers_take_free_addresses() {
    let rig = Rig::start().await;
    let listener = rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    let first = json!({"recordID": "1", "lbSpec": null});
    let second = json!({"recordID": "2"});
    let info = rig.create(first.clone()).await;
    assert_eq!(info, json!({"id": rig.args.addresses[1], "address": rig.args.addresses[1]}));
    assert_eq!(rig.create(first).await, info);
    assert_fails(&rig.call("createLoadBalancer", second.clone()).await, "no free address");

    let existing = json!({"lbInfo": {"address": rig.ip()}});
    assert_fails(&rig.call("deleteLoadBalancer", existing).await, "still has listeners");
    for info in [&listener, &listener, &info, &info, &Value::Null, &json!({"id": "127.0.0.9"})] {
        rig.succeed("deleteLoadBalancer", json!({"lbInfo": info})).await;
    }
    assert_eq!(rig.create(with(&second, json!({"lbSpec": info}))).await, info);
    let unknown = json!({"lbInfo": {"id": "127.0.0.9"}});
    assert_fails(&rig.call("listLoadBalancer", unknown).await, "unknown balancer");
}

#[tokio::test]
async fn a_port_has_one_listener() {
    let rig = Rig::start().await;
    let request = rig.creation("tcp", 8000, Value::Null);
    assert_eq!(rig.create(request.clone()).await, rig.create(request).await);
    for protocol in ["TCP", "HTTP"] {
        let reply = rig.call("createLoadBalancer", rig.creation(protocol, 8000, Value::Null)).await;
        assert_fails(&reply, &format!("conflicts with TCP {}", rig.at(8000)));
    }
    rig.create(rig.creation("UDP", 8000, Value::Null)).await;
}

#[tokio::test]
async fn late_calls_for_an_earlier_listener_miss_its_successor() {
    let rig = Rig::start().await;
    let backend = tcp_backend("a").await;
    let earlier = rig.listen("TCP", 8000, backend).await;
    let late = json!({"lbInfo": earlier, "backendAddr": backend});
    rig.succeed("deleteLoadBalancer", late.clone()).await;
    rig.listen("TCP", 8000, backend).await;

    rig.succeed("deregisterBackend", late.clone()).await;
    rig.succeed("deleteLoadBalancer", late.clone()).await;
    assert_fails(&rig.call("ensureBackend", late.clone()).await, "does not exist");
    assert_fails(&rig.call("ensureLoadBalancer", late).await, "does not exist");
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");
}

#[tokio::test]
async fn tenants_cannot_touch_or_inspect_each_other() {
    let rig = Rig::start().await;
    let backend = tcp_backend("a").await;
    let creation = rig.creation("TCP", 8000, Value::Null);
    let info = rig.create(creation.clone()).await;
    rig.register(&info, backend, 10).await;
    let balancer = rig.create(json!({"recordID": "b"})).await;

    for (token, owner) in [("bob-token", ""), (TOKEN, "another-cluster")] {
        let request = with(&creation, json!({"lbInfo": info, "backendAddr": backend, "owner": owner}));
        for hook in
            ["createLoadBalancer", "ensureLoadBalancer", "deleteLoadBalancer", "ensureBackend", "deregisterBackend"]
        {
            assert_fails(&rig.call_as(token, hook, request.clone()).await, "another caller");
        }
        let listing = rig.call_as(token, "listLoadBalancer", request).await;
        assert_eq!(listing["listeners"], json!([{"protocol": "TCP", "port": 8000}]));
        let deletion = json!({"lbInfo": balancer, "owner": owner});
        assert_fails(&rig.call_as(token, "deleteLoadBalancer", deletion).await, "another caller");
    }
    let mut squatter = creation.clone();
    squatter["lbSpec"]["id"] = balancer["id"].clone();
    assert_fails(&rig.call_as("bob-token", "createLoadBalancer", squatter).await, "another caller");

    let own = json!({
        "protocol": "TCP", "port": 8000, "recordID": creation["recordID"], "owner": "",
        "lbInfo": info, "backends": [backend],
    });
    assert_eq!(rig.listeners().await, json!([own]));
}

#[tokio::test]
async fn a_dry_run_changes_nothing() {
    let rig = Rig::start().await;
    let backend = tcp_backend("a").await;
    let info = rig.listen("TCP", 8000, backend).await;
    let saved = fs::read(rig.file("state.json")).unwrap();
    let dry = json!({
        "dryRun": true, "lbInfo": info, "backendAddr": backend,
        "attributes": {"idleTimeout": "5"}, "parameters": {"weight": "1"},
    });
    for hook in ["ensureLoadBalancer", "ensureBackend", "deregisterBackend", "deleteLoadBalancer"] {
        rig.succeed(hook, dry.clone()).await;
    }
    rig.create(with(&dry, json!({"recordID": "b"}))).await;
    rig.create(with(&dry, rig.creation("TCP", 8001, Value::Null))).await;
    assert_eq!(fs::read(rig.file("state.json")).unwrap(), saved);
    assert_eq!(rig.metric("reloads_total").await, 1);
}

#[tokio::test]
async fn the_other_hooks_answer() {
    let rig = Rig::start_with(|args| args.addresses.truncate(1)).await;
    let spec = json!({"lbSpec": {"listenerPort": "8000", "listenerProtocol": "udp"}});
    assert_eq!(rig.call("validateLoadBalancer", spec.clone()).await, json!({"succ": true}));
    assert_eq!(rig.create(with(&spec, json!({"recordID": "1"}))).await["id"], json!(rig.ip()));
    let heavy = json!({"lbInfo": null, "parameters": {"weight": "101"}});
    assert_eq!(rig.call("validateBackend", heavy).await["succ"], false);
    let pod = json!({"podBackend": {"pod": {"status": {"podIP": "::1"}}, "port": {"port": 80}}});
    assert_eq!(rig.succeed("generateBackendAddr", pod).await["backendAddr"], "[::1]:80");
    let settings = rig.succeed("describeDriver", json!({})).await["settings"].take();
    assert_eq!(settings["UDP"], json!(["idleTimeout", "scheduler", "sourceRanges"]));
    assert_eq!(fetch(rig.post("healthz")).await, r#"{"healthy":true}"#);
    assert_eq!(fetch(rig.post("unknown").bearer_auth(TOKEN).body("{}")).await, "404");
    assert_eq!(fetch(rig.post("ensureBackend").bearer_auth(TOKEN).body("{")).await, "400");
    let oversized = " ".repeat((4 << 20) + 1);
    assert_eq!(fetch(rig.post("ensureBackend").bearer_auth(TOKEN).body(oversized)).await, "413");
}

#[tokio::test]
async fn a_named_token_rotates_and_keeps_its_listeners() {
    let rig = Rig::start().await;
    let info = rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    assert_eq!(fetch(rig.post("describeDriver")).await, "401");
    assert_eq!(fetch(rig.post("describeDriver").bearer_auth("alice")).await, "401");

    let tokens = rig.args.server.token_file.as_ref().unwrap();
    fs::write(tokens, "alice rotated\n").unwrap();
    assert_eq!(fetch(rig.post("describeDriver").bearer_auth(TOKEN)).await, "401");
    let reply = rig.call_as("rotated", "deleteLoadBalancer", json!({"lbInfo": info})).await;
    assert_eq!(reply["status"], "Succ");
    fs::remove_file(tokens).unwrap();
    assert_eq!(fetch(rig.post("describeDriver").bearer_auth("rotated")).await, "401");
}

#[tokio::test]
async fn without_tokens_only_loopback_is_served_and_no_browser() {
    let rig = Rig::start_with(|args| args.server.token_file = None).await;
    assert!(fetch(rig.post("describeDriver")).await.contains("Succ"));
    assert_eq!(fetch(rig.post("describeDriver").header("origin", "http://a.test")).await, "401");

    let exposed = ServerArgs { listen: ([0; 4], 0).into(), ..rig.args.server.clone() };
    assert!(exposed.check().unwrap_err().to_string().contains("--token-file"));
    ServerArgs { allow_unauthenticated: true, ..exposed }.check().unwrap();
}

#[tokio::test]
async fn ports_that_others_hold_are_listed_or_reserved() {
    let limits = Limits { reserved_ports: "30000-32767".parse().unwrap(), ..Limits::default() };
    let rig = Rig::start_within(limits, |args| args.server.listen = SocketAddr::new(args.addresses[1], 9400)).await;
    rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    let _here_only = UdpSocket::bind(rig.at(8001)).await.unwrap();
    let _on_both = join_all(rig.args.addresses.iter().map(|ip| TcpListener::bind((*ip, 8002)))).await;

    let listed = rig.listeners().await;
    let foreign = [json!({"protocol": "TCP", "port": 8002}), json!({"protocol": "UDP", "port": 8001})];
    assert_eq!(listed.as_array().unwrap()[1..], foreign);

    let ask = || rig.client.get(format!("{}/reservedPorts", rig.url));
    assert_eq!(fetch(ask()).await, "401");
    let reply: Value = serde_json::from_str(&fetch(ask().bearer_auth(TOKEN)).await).unwrap();
    let reserved: PortSet = reply["ports"].as_str().unwrap().parse().unwrap();
    let is_reserved = [8000, 8001, 8002, 9400, 30000, 32767].map(|port| reserved.0.contains(&port));
    assert_eq!(is_reserved, [false, false, true, true, true, true]);
}

#[tokio::test]
async fn every_health_check_that_a_pool_accepts_is_accepted() {
    let rig = Rig::start().await;
    let least = json!({"timeout": 2, "intervalTime": 2, "healthNum": 2, "unHealthNum": 2});
    let most = json!({"timeout": 60, "intervalTime": 300, "healthNum": 10, "unHealthNum": 10});
    for (port, check) in [(8000, least), (8001, most)] {
        rig.create(rig.creation("TCP", port, json!({"healthCheck": check.to_string()}))).await;
    }
}
