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
async fn the_notes_of_resolvers_go_with_their_workers() {
    let rig = Rig::start().await;
    for port in 9000..9005 {
        eventually("no old worker", async || rig.metric("old_workers").await == 0).await;
        rig.create(rig.creation("TCP", port, Value::Null)).await;
        eventually("one worker", async || rig.master().unwrap().children().count() == 1).await;
    }
    assert!(fs::read_dir(rig.file("resolvers")).unwrap().count() <= 3);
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

async fn hold(to: SocketAddr) -> Connection {
    let mut connection = Connection::open(to).await.unwrap();
    connection.ask().await.unwrap();
    connection
}

#[tokio::test]
async fn past_the_bound_on_old_workers_the_least_busy_one_goes() {
    let rig = Rig::start_with(|args| args.max_old_workers = 2).await;
    rig.listen("TCP", 8000, tcp_backend("t").await).await;
    let mut held = vec![hold(rig.at(8000)).await];
    for port in 9000..9003 {
        held.push(hold(rig.at(8000)).await);
        rig.create(rig.creation("TCP", port, Value::Null)).await;
    }
    assert_eq!(held.remove(2).read().await, None);
    for connection in &mut held {
        assert_eq!(connection.ask().await.unwrap(), "t");
    }
    assert_eq!(rig.metric("evictions_total").await, 1);
}

#[tokio::test]
async fn a_port_that_keeps_changing_is_slowed_before_it_ends_anothers_connection() {
    let rig = Rig::start_with(|args| args.max_old_workers = 8).await;
    let backend = tcp_backend("t").await;
    let (_, restless) = tokio::join!(rig.listen("TCP", 8000, backend), rig.listen("TCP", 8001, backend));
    let mut held = Vec::new();
    let mut outcomes = Vec::new();
    let change = |seconds: u32| json!({"lbInfo": restless, "attributes": {"idleTimeout": seconds.to_string()}});
    for seconds in 100..112 {
        held.push(hold(rig.at(8000)).await);
        outcomes.push(rig.call("ensureLoadBalancer", change(seconds)).await);
    }
    assert!(outcomes[..3].iter().all(|reply| reply["status"] == "Succ"), "{outcomes:?}");
    assert_fails(&outcomes[11], "has changed so often");

    // Its backends still follow its pods, and other ports still change.
    rig.register(&restless, tcp_backend("new").await, 10).await;
    rig.create(rig.creation("TCP", 8002, Value::Null)).await;
    for mut connection in held {
        assert_eq!(connection.ask().await.unwrap(), "t");
    }
    eventually("its turn", async || rig.call("ensureLoadBalancer", change(111)).await["status"] == "Succ").await;
}

#[tokio::test]
async fn a_udp_flow_keeps_no_old_worker() {
    let rig = Rig::start().await;
    rig.listen("TCP", 8000, tcp_backend("t").await).await;
    let info = rig.listen("UDP", 8000, udp_backend("u").await).await;
    rig.configure(&info, json!({"idleTimeout": "3600"})).await;
    let mut held = hold(rig.at(8000)).await;
    let flow = Flow::open_from(rig.subnet.node(0), rig.at(8000)).await;
    for port in 9000..9006 {
        assert_eq!(flow.ask().await, "u");
        rig.create(rig.creation("TCP", port, Value::Null)).await;
    }
    eventually("one old worker", async || rig.master().unwrap().children().count() == 2).await;
    assert_eq!(held.ask().await.unwrap(), "t");
}
