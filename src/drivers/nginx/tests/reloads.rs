//! Reloads are few, drop nothing, and fail only the change that is to blame.

use std::cell::Cell;

use futures::future::join_all;
use tokio::net::{TcpListener, UdpSocket};

use super::http::one_way;
use super::peers::*;
use super::*;

#[tokio::test]
async fn a_burst_is_folded_and_a_repeat_is_free() {
    let rig = Rig::start().await;
    let requests: Vec<_> = (8000..8032).map(|port| rig.creation("TCP", port, json!({}))).collect();
    let burst = async || join_all(requests.iter().map(|request| rig.create(request.clone()))).await;
    let created = burst().await;
    let reloads = rig.metric("reloads_total").await;
    // One, unless a busy machine spreads the burst out.
    assert!(reloads <= 4, "{reloads} reloads");

    assert_eq!(burst().await, created);
    rig.configure(&created[0], json!({"unknown": "ignored"})).await;
    assert_eq!(rig.metric("reloads_total").await, reloads);
    assert_eq!(rig.metric("changes_total").await, 32);
}

#[tokio::test]
async fn traffic_survives_reloads() {
    let rig = Rig::start().await;
    rig.listen("TCP", 8000, tcp_backend("t").await).await;
    rig.listen("HTTP", 8001, http_backend("h").await).await;
    let mut held = Connection::open(rig.at(8000)).await.unwrap();
    let done = Cell::new(false);
    tokio::join!(
        async {
            for port in 9000..9010 {
                rig.create(rig.creation("TCP", port, Value::Null)).await;
            }
            done.set(true);
        },
        async {
            while !done.get() {
                assert_eq!(held.ask().await.unwrap(), "t");
                assert_eq!(ask(rig.at(8000)).await.unwrap(), "t");
            }
        },
        async {
            let url = format!("http://{}/", rig.at(8001));
            while !done.get() {
                assert_eq!(fetch(rig.client.post(&url).body("x")).await, "h / 1");
            }
        },
    );
}

#[tokio::test]
async fn a_port_in_use_fails_alone() {
    let rig = Rig::start().await;
    let _tcp = TcpListener::bind(rig.at(8000)).await.unwrap();
    let _udp = UdpSocket::bind(rig.at(8001)).await.unwrap();
    let create = |protocol, port| rig.call("createLoadBalancer", rig.creation(protocol, port, Value::Null));
    let (tcp, udp, free) = tokio::join!(create("TCP", 8000), create("UDP", 8001), create("UDP", 8000));
    assert_fails(&tcp, "in use");
    assert_fails(&udp, "in use");
    assert_eq!(free["status"], "Succ");
}

#[tokio::test]
async fn a_change_that_only_nginx_refuses_fails_alone() {
    let rig = Rig::start().await;
    // The driver's parser does not look inside a name, and OpenSSL does.
    let ca = Authority::new("ca");
    let broken = with(&one_way(ca.issue("a.test")), json!({"mode": "mutual"}));
    let broken = with(&broken, json!({"certClientCaContent": ca.pem_with_broken_name()}));
    let mut requests: Vec<_> = (8001..8005).map(|p| rig.creation("TCP", p, Value::Null)).collect();
    requests.insert(2, rig.rule("a.test", "/", Some(&broken)));

    let calls = requests.into_iter().map(|request| rig.call("createLoadBalancer", request));
    let mut replies = join_all(calls).await;
    assert_fails(&replies.remove(2), "nginx refused");
    assert!(replies.iter().all(|reply| reply["status"] == "Succ"), "{replies:?}");
    assert_eq!(rig.listeners().await.as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_port_changes_protocol_within_one_reload() {
    let rig = Rig::start().await;
    let old = rig.listen("TCP", 8000, tcp_backend("t").await).await;
    let creation = rig.creation("HTTP", 8000, Value::Null);
    let created = async || rig.call("createLoadBalancer", creation.clone()).await["status"] == "Succ";
    tokio::join!(rig.succeed("deleteLoadBalancer", json!({"lbInfo": old})), eventually("the port", created));
    assert_eq!(fetch(rig.client.get(format!("http://{}/", rig.at(8000)))).await, "404");
}

#[tokio::test]
async fn old_workers_are_bounded_oldest_first() {
    let rig = Rig::start_with(|args| args.max_old_workers = 2).await;
    rig.listen("TCP", 8000, tcp_backend("t").await).await;
    let mut held = Vec::new();
    for port in 9000..9003 {
        let mut connection = Connection::open(rig.at(8000)).await.unwrap();
        connection.ask().await.unwrap();
        held.push(connection);
        rig.create(rig.creation("TCP", port, Value::Null)).await;
    }
    assert_eq!(held.remove(0).read().await, None);
    for connection in &mut held {
        assert_eq!(connection.ask().await.unwrap(), "t");
    }
    assert_eq!(rig.metric("evictions_total").await, 1);
}

#[tokio::test]
async fn workers_left_with_udp_sessions_do_not_push_out_a_connection() {
    let rig = Rig::start_with(|args| args.max_old_workers = 2).await;
    rig.listen("TCP", 8000, tcp_backend("t").await).await;
    rig.listen("UDP", 8000, udp_backend("u").await).await;
    let mut held = Connection::open(rig.at(8000)).await.unwrap();
    let flow = Flow::open_from(rig.subnet.node(0), rig.at(8000)).await;
    for port in 9000..9006 {
        assert_eq!(held.ask().await.unwrap(), "t");
        assert_eq!(flow.ask().await, "u");
        rig.create(rig.creation("TCP", port, Value::Null)).await;
    }
    assert_eq!(held.ask().await.unwrap(), "t");
    eventually("few workers", async || rig.master().unwrap().children().count() <= 3).await;
}
