//! Backends come and go without a reload, so no other port notices.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use super::peers::*;
use super::*;

#[tokio::test]
async fn a_flapping_backend_disturbs_no_other_port() {
    let rig = Rig::start_with(|args| args.max_old_workers = 0).await;
    let game = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let pod = tcp_backend("flapping").await;
    let (flapping, ..) = tokio::join!(
        rig.listen("TCP", 8000, pod),
        rig.listen("TCP", 8001, tcp_backend("steady").await),
        rig.listen("UDP", 8001, game.local_addr().unwrap()),
    );
    let reloads = rig.metric("reloads_total").await;
    let player = Flow::open_from(rig.subnet.node(0), rig.at(8001)).await;
    let mut held = Vec::new();
    let mut sources = BTreeSet::new();
    for _ in 0..3 {
        held.push(Connection::open(rig.at(8001)).await.unwrap());
        player.0.send(b"tick").await.unwrap();
        sources.insert(game.recv_from(&mut [0; 8]).await.unwrap().1);
        rig.deregister(&flapping, pod).await;
        assert_eq!(ask(rig.at(8000)).await, None);
        rig.register(&flapping, pod, 10).await;
        assert_eq!(ask(rig.at(8000)).await.unwrap(), "flapping");
    }
    for mut connection in held {
        assert_eq!(connection.ask().await.unwrap(), "steady");
    }
    assert_eq!((sources.len(), rig.metric("reloads_total").await), (1, reloads));
}

#[tokio::test]
async fn backends_are_served_through_reloads_and_without_the_driver() {
    let mut rig = Rig::start().await;
    let old = tcp_backend("old").await;
    let new = tcp_backend("new").await;
    let info = rig.listen("TCP", 8000, old).await;
    let done = Cell::new(false);
    let reload = async {
        for port in (9000..).take_while(|_| !done.get()) {
            rig.create(rig.creation("TCP", port, Value::Null)).await;
        }
    };
    let replace = async {
        for _ in 0..2 {
            for (from, to, name) in [(old, new, "new"), (new, old, "old")] {
                rig.register(&info, to, 10).await;
                rig.deregister(&info, from).await;
                for _ in 0..20 {
                    assert_eq!(ask(rig.at(8000)).await.unwrap(), name);
                }
            }
        }
        done.set(true);
    };
    tokio::join!(reload, replace);

    rig.crash().await;
    let log = rig.file("error.log");
    eventually("a failed query", async || fs::read_to_string(&log).unwrap().contains("while resolving")).await;
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "old");
}

#[tokio::test]
async fn a_listener_can_have_more_backends_than_a_dns_message_holds() {
    let rig = Rig::start().await;
    let info = rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    let closed = |port: u16| SocketAddr::from((rig.subnet.node(1), port));
    let open = tcp_backend("open").await;
    // Too many for a datagram, and then too many for TCP as well.
    for (ports, is_reloaded) in [(1..201, false), (201..1002, true)] {
        for burst in Vec::from_iter(ports).chunks(100) {
            join_all(burst.iter().map(|port| rig.register(&info, closed(*port), 10))).await;
        }
        rig.register(&info, open, 100).await;
        assert_eq!(ask(rig.at(8000)).await.unwrap(), "open");
        rig.deregister(&info, open).await;
        assert_eq!(ask(rig.at(8000)).await, None);
        assert_eq!(rig.metric("reloads_total").await > 1, is_reloaded);
    }
}

#[tokio::test]
async fn hundreds_of_listeners_are_served_when_a_start_returns() {
    let mut rig = Rig::start().await;
    let backend = tcp_backend("a").await;
    join_all((8000..8300).map(|port| rig.listen("TCP", port, backend))).await;
    rig.stop().await;
    rig.launch().await.unwrap();
    for port in 8000..8300 {
        assert_eq!(ask(rig.at(port)).await.unwrap(), "a");
    }
}

#[tokio::test]
async fn a_dead_backend_is_set_aside() {
    let rig = Rig::start().await;
    // With its backlog full, it neither accepts nor refuses.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = dead.listen(0).unwrap();
    let _backlog = TcpStream::connect(dead.local_addr().unwrap()).await.unwrap();
    let info = rig.listen("TCP", 8000, dead.local_addr().unwrap()).await;
    rig.register(&info, tcp_backend("alive").await, 10).await;
    for _ in 0..10 {
        assert_eq!(ask(rig.at(8000)).await.unwrap(), "alive");
    }
    assert_eq!(fs::read_to_string(rig.file("error.log")).unwrap().matches("upstream timed out").count(), 1);
}

#[tokio::test]
async fn a_replaced_worker_sends_no_request_to_a_backend_that_was_removed_since() {
    remove_a_backend_of_a_replaced_worker(0).await;
}

#[tokio::test]
async fn a_replaced_worker_hears_of_backends_from_the_drivers_after_a_killed_one() {
    remove_a_backend_of_a_replaced_worker(2).await;
}

async fn remove_a_backend_of_a_replaced_worker(crashes: usize) {
    let mut rig = Rig::start().await;
    let gone = http_backend("stranger").await;
    let info = rig.listen("HTTP", 8000, gone).await;
    let mut early = Vec::new();
    for _ in 0..100 {
        let mut connection = TcpStream::connect(rig.at(8000)).await.unwrap();
        connection.write_all(b"GET / HTTP/1.0\r\n").await.unwrap();
        early.push(connection);
    }
    // By this answer, the worker has accepted them all.
    assert_eq!(fetch(rig.client.get(format!("http://{}/", rig.at(8000)))).await, "stranger / 0");
    rig.create(rig.creation("TCP", 8001, Value::Null)).await;
    for _ in 0..crashes {
        rig.crash().await;
        rig.launch().await.unwrap();
    }
    rig.register(&info, http_backend("own").await, 10).await;
    rig.deregister(&info, gone).await;

    // No call waits for a replaced worker. With both backends, it would take turns.
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    let mut own_in_a_row = 0;
    while own_in_a_row < 5 {
        ticks.tick().await;
        let mut connection = early.pop().expect("the removed backend still gets requests");
        let mut response = String::new();
        connection.write_all(b"Host: a.test\r\n\r\n").await.unwrap();
        connection.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        own_in_a_row = if response.ends_with("own / 0") { own_in_a_row + 1 } else { 0 };
    }
}

#[tokio::test]
async fn a_udp_flow_leaves_a_removed_backend_that_stays_silent() {
    let rig = Rig::start().await;
    let silent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let info = rig.create(rig.creation("UDP", 8000, json!({"idleTimeout": "2"}))).await;
    let flow = Flow::open_from(rig.subnet.node(0), rig.at(8000)).await;
    let is_answered = async |socket: &UdpSocket| {
        flow.0.send(b"hello").await.unwrap();
        tokio::time::timeout(Duration::from_millis(100), socket.recv(&mut [0; 32])).await.is_ok()
    };
    // A flow that began while there was no backend finds the first one.
    rig.register(&info, silent.local_addr().unwrap(), 10).await;
    rig.deregister(&info, silent.local_addr().unwrap()).await;
    assert!(!is_answered(&silent).await);
    rig.register(&info, silent.local_addr().unwrap(), 10).await;
    eventually("a datagram", async || is_answered(&silent).await).await;

    let replace = async {
        rig.register(&info, udp_backend("next").await, 10).await;
        rig.deregister(&info, silent.local_addr().unwrap()).await;
    };
    tokio::join!(replace, eventually("an answer from the next backend", async || is_answered(&flow.0).await));
    assert_eq!(rig.metric("reloads_total").await, 0);
}

#[tokio::test]
async fn an_nginx_that_is_too_old_to_ask_is_reloaded() {
    let dir = tempfile::tempdir().unwrap();
    let real = Tools::find().unwrap().path("nginx");
    let disguised = dir.path().join("nginx");
    let script =
        format!("#!/bin/sh\n[ \"$1\" = -V ] && echo 'nginx version: nginx/1.22.1' >&2\nexec {real:?} \"$@\"\n");
    fs::write(&disguised, script).unwrap();
    fs::set_permissions(&disguised, PermissionsExt::from_mode(0o755)).unwrap();
    let rig = Rig::start_with(|args| args.nginx = disguised).await;
    let tcp = tcp_backend("t").await;
    let http = http_backend("h").await;
    let info = rig.listen("TCP", 8000, tcp).await;
    rig.listen("HTTP", 8001, http).await;
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "t");
    assert_eq!(fetch(rig.client.get(format!("http://{}/", rig.at(8001)))).await, "h / 0");
    rig.deregister(&info, tcp).await;
    assert_eq!(ask(rig.at(8000)).await, None);
    assert_eq!(rig.metric("reloads_total").await, 5);
}
