//! TCP and UDP listeners and their settings.

use std::collections::BTreeSet;
use std::time::Instant;

use tokio::io::AsyncWriteExt;

use super::peers::{Connection, Flow, ask, tcp_backend, tcp_backend_on, udp_backend};
use super::*;

#[tokio::test]
async fn every_change_is_served_by_the_time_it_is_answered() {
    let rig = Rig::start().await;
    let a = tcp_backend("a").await;
    let b = tcp_backend("b").await;
    let front = rig.at(8000);
    let info = rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    assert_eq!(Connection::open(front).await.unwrap().read().await, None);

    rig.register(&info, a, 10).await;
    rig.register(&info, b, 10).await;
    rig.succeed("deregisterBackend", json!({"lbInfo": info, "backendAddr": a})).await;
    for _ in 0..20 {
        assert_eq!(ask(front).await.unwrap(), "b");
    }
    rig.succeed("deleteLoadBalancer", json!({"lbInfo": info})).await;
    assert!(Connection::open(front).await.is_none());
}

#[tokio::test]
async fn ipv6_is_served() {
    let rig = Rig::start_with(|args| args.addresses = vec!["::1".parse().unwrap()]).await;
    let port = berth_sandbox::free_port().unwrap();
    let info = rig.listen("TCP", port, tcp_backend_on("[::1]:0", "a").await).await;
    rig.configure(&info, json!({"sourceRanges": "::1/128"})).await;
    assert_eq!(ask(rig.at(port)).await.unwrap(), "a");
}

#[tokio::test]
async fn a_client_that_has_finished_sending_still_gets_its_answer() {
    let rig = Rig::start().await;
    rig.listen("TCP", 8000, tcp_backend("a").await).await;
    let mut connection = Connection::open(rig.at(8000)).await.unwrap();
    connection.0.write_all(b"no newline").await.unwrap();
    connection.0.shutdown().await.unwrap();
    assert_eq!(connection.read().await.unwrap(), "a no newline");
}

#[tokio::test]
async fn weights_share_out_connections() {
    let rig = Rig::start().await;
    let info = rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig.register(&info, tcp_backend("b").await, 30).await;
    rig.register(&info, tcp_backend("c").await, 0).await;
    let mut answers = String::new();
    for _ in 0..40 {
        answers += &ask(rig.at(8000)).await.unwrap();
    }
    assert_eq!(["a", "b", "c"].map(|name| answers.matches(name).count()), [10, 30, 0]);
}

#[tokio::test]
async fn least_conn_avoids_the_busy_backend() {
    let rig = Rig::start().await;
    let info = rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig.register(&info, tcp_backend("b").await, 10).await;
    rig.configure(&info, json!({"scheduler": "least_conn"})).await;
    let mut held = Connection::open(rig.at(8000)).await.unwrap();
    let busy = held.ask().await.unwrap();
    for _ in 0..10 {
        let mut brief = Connection::open(rig.at(8000)).await.unwrap();
        assert_ne!(brief.ask().await.unwrap(), busy);
        brief.0.shutdown().await.unwrap();
        assert_eq!(brief.read().await, None);
    }
}

#[tokio::test]
async fn ip_hash_keeps_each_client_on_one_backend() {
    let rig = Rig::start().await;
    let info = rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig.register(&info, tcp_backend("b").await, 10).await;
    rig.configure(&info, json!({"scheduler": "ip_hash"})).await;
    let mut used = BTreeSet::new();
    for client in (0..40).map(|index| rig.subnet.node(index)) {
        let ask = async || Connection::open_from(client, rig.at(8000)).await.ask().await.unwrap();
        let first = ask().await;
        assert_eq!(ask().await, first);
        used.insert(first);
    }
    assert_eq!(used.len(), 2);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let rig = Rig::start().await;
    let info = rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig.configure(&info, json!({"idleTimeout": "1"})).await;
    let opened = Instant::now();
    assert_eq!(Connection::open(rig.at(8000)).await.unwrap().read().await, None);
    assert!(opened.elapsed() > Duration::from_millis(900));
}

#[tokio::test]
async fn the_proxy_protocol_names_the_client() {
    let rig = Rig::start().await;
    let info = rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig.configure(&info, json!({"proxyProtocol": "true"})).await;
    let client = rig.subnet.node(7);
    let header = Connection::open_from(client, rig.at(8000)).await.read().await.unwrap();
    assert!(header.starts_with(&format!("a PROXY TCP4 {client} {} ", rig.ip())), "{header}");

    rig.configure(&info, Value::Null).await;
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");
}

#[tokio::test]
async fn source_ranges_keep_others_out() {
    let rig = Rig::start().await;
    let friend = rig.subnet.node(1);
    let stranger = rig.subnet.node(200);
    let front = rig.at(8000);
    for (protocol, backend) in [("TCP", tcp_backend("t").await), ("UDP", udp_backend("u").await)] {
        let info = rig.listen(protocol, 8000, backend).await;
        rig.configure(&info, json!({"sourceRanges": format!("fd00::/8, {friend}/28")})).await;
    }
    assert_eq!(Connection::open_from(friend, front).await.ask().await.unwrap(), "t");
    assert_eq!(Connection::open_from(stranger, front).await.ask().await, None);

    // The friend's answer comes after any that the stranger would get.
    let refused = Flow::open_from(stranger, front).await;
    refused.0.send(b"hello").await.unwrap();
    assert_eq!(Flow::open_from(friend, front).await.ask().await, "u");
    assert!(refused.0.into_std().unwrap().recv(&mut [0; 16]).is_err());
}

#[tokio::test]
async fn a_udp_flow_keeps_its_backend_across_reloads() {
    let rig = Rig::start().await;
    let info = rig.listen("UDP", 8000, udp_backend("a").await).await;
    rig.register(&info, udp_backend("b").await, 10).await;
    let mut flows = Vec::new();
    for _ in 0..40 {
        let flow = Flow::open_from(rig.subnet.node(0), rig.at(8000)).await;
        flows.push((flow.ask().await, flow));
    }
    assert_eq!(flows.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len(), 2);
    for port in 8001..8004 {
        rig.create(rig.creation("TCP", port, Value::Null)).await;
        flows.rotate_left(1);
        for (name, flow) in &flows {
            assert_eq!(flow.ask().await, *name);
        }
    }
}
