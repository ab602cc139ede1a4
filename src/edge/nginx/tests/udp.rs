//! A UDP flow lasts exactly as long as its backend and its client are wanted.

use std::cell::Cell;
use std::collections::BTreeSet;

use futures::future::join_all;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::peers::{Flow, tcp_backend, udp_backend};
use super::*;

/// A backend that the test plays itself.
struct Pod(UdpSocket);

impl Pod {
    async fn on(address: impl tokio::net::ToSocketAddrs) -> Self {
        Self(UdpSocket::bind(address).await.unwrap())
    }

    async fn new() -> Self {
        Self::on("127.0.0.1:0").await
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Checks that the datagram passes both ways, and returns where it came from.
    async fn echo(&self, flow: &Flow, datagram: &[u8]) -> SocketAddr {
        let mut buffer = vec![0; 1 << 16];
        flow.0.send(datagram).await.unwrap();
        let (length, source) = timeout(PATIENCE, self.0.recv_from(&mut buffer)).await.unwrap().unwrap();
        self.0.send_to(&buffer[..length], source).await.unwrap();
        let length = timeout(PATIENCE, flow.0.recv(&mut buffer)).await.unwrap().unwrap();
        assert_eq!(&buffer[..length], datagram);
        source
    }
}

impl Rig {
    async fn flow(&self, client: u8) -> Flow {
        Flow::open_from(self.subnet.node(client), self.at(8000)).await
    }

    /// How many of 200 flows each of the backends `a`, `b` and `c` gets.
    async fn shares(&self) -> [usize; 3] {
        let flows = join_all((0..200).map(|index| self.flow(index % 50))).await;
        let mut answers = String::new();
        for flow in &flows {
            answers += &flow.ask().await;
        }
        ["a", "b", "c"].map(|name| answers.matches(name).count())
    }
}

fn has_mail(socket: &UdpSocket) -> bool {
    socket2::SockRef::from(socket).peek_sender().is_ok()
}

#[tokio::test]
async fn a_flow_keeps_its_source_port_and_loses_nothing_while_fifty_neighbours_come_and_go() {
    let rig = Rig::start().await;
    let game = Pod::new().await;
    rig.listen("UDP", 8000, game.address()).await;
    let player = rig.flow(0).await;
    let source = game.echo(&player, b"first").await;
    let neighbour = tcp_backend("neighbour").await;
    let done = Cell::new(false);
    let come_and_go = async |port: u16| {
        let info = rig.listen(["TCP", "UDP", "HTTP"][usize::from(port % 3)], port, neighbour).await;
        rig.succeed("deleteLoadBalancer", json!({"lbInfo": info})).await;
    };
    let neighbours = async {
        for first in (9000..9050).step_by(5) {
            join_all((first..first + 5).map(come_and_go)).await;
        }
        done.set(true);
    };
    let play = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(2));
        for tick in (0u32..).take_while(|_| !done.get()) {
            assert_eq!(game.echo(&player, &tick.to_be_bytes()).await, source);
            ticks.tick().await;
        }
    };
    tokio::join!(neighbours, play);
    assert!(rig.metric("reloads_total").await >= 20);
}

#[tokio::test]
async fn the_next_pod_at_an_address_hears_nothing_of_the_last_ones_client() {
    let rig = Rig::start().await;
    let player = rig.flow(0).await;
    for hook in ["deregisterBackend", "deleteLoadBalancer"] {
        let pod = Pod::new().await;
        let address = pod.address();
        let info = rig.listen("UDP", 8000, address).await;
        let source = pod.echo(&player, b"before").await;
        rig.succeed(hook, json!({"lbInfo": info, "backendAddr": address})).await;

        // The socket now stands for another tenant's pod. The port handles its datagrams in order.
        pod.0.send_to(b"from a stranger", source).await.unwrap();
        player.0.send(b"to a stranger").await.unwrap();
        rig.succeed("deleteLoadBalancer", json!({"lbInfo": info})).await;
        let next = rig.listen("UDP", 8000, udp_backend("next").await).await;
        player.0.take_error().unwrap();
        assert_eq!(player.ask().await, "next");
        assert!(!has_mail(&pod.0), "after {hook}");
        rig.succeed("deleteLoadBalancer", json!({"lbInfo": next})).await;
    }
}

#[tokio::test]
async fn a_removal_moves_the_flows_of_that_backend_and_no_others() {
    let rig = Rig::start().await;
    let [leaving, staying] = [Pod::new().await, Pod::new().await];
    let [moved, kept] = [rig.flow(0).await, rig.flow(1).await];
    let info = rig.listen("UDP", 8000, leaving.address()).await;
    let first_source = leaving.echo(&moved, b"a").await;
    rig.register(&info, leaving.address(), 0).await;
    rig.register(&info, staying.address(), 10).await;
    let source = staying.echo(&kept, b"b").await;
    assert_eq!(leaving.echo(&moved, b"at weight 0").await, first_source);

    rig.deregister(&info, leaving.address()).await;
    staying.echo(&moved, b"c").await;
    assert_eq!(staying.echo(&kept, b"d").await, source);
    assert!(!has_mail(&leaving.0));
}

#[tokio::test]
async fn a_narrowed_list_ends_the_flows_that_it_excludes_and_no_others() {
    let rig = Rig::start().await;
    let pod = Pod::new().await;
    let [friend, stranger] = [rig.flow(1).await, rig.flow(200).await];
    let info = rig.listen("UDP", 8000, pod.address()).await;
    let friends_source = pod.echo(&friend, b"a").await;
    let strangers_source = pod.echo(&stranger, b"b").await;

    rig.configure(&info, json!({"sourceRanges": format!("{}/32", rig.subnet.node(1))})).await;
    pod.0.send_to(b"to the stranger", strangers_source).await.unwrap();
    stranger.0.send(b"from the stranger").await.unwrap();
    assert_eq!(pod.echo(&friend, b"c").await, friends_source);
    assert!(!has_mail(&stranger.0) && !has_mail(&pod.0));
}

#[tokio::test]
async fn each_scheduler_shares_out_flows_by_weight() {
    let rig = Rig::start().await;
    let mut info = Value::Null;
    for scheduler in ["wrr", "least_conn", "ip_hash"] {
        rig.succeed("deleteLoadBalancer", json!({"lbInfo": info})).await;
        info = rig.create(rig.creation("UDP", 8000, json!({"scheduler": scheduler}))).await;
        for (name, weight) in [("a", 10), ("b", 30), ("c", 0)] {
            rig.register(&info, udp_backend(name).await, weight).await;
        }
        let [a, b, c] = rig.shares().await;
        let is_fair = match scheduler {
            "wrr" => (20..85).contains(&a),
            "least_conn" => a == 50,
            _ => a % 4 == 0 && a > 0 && b > 0,
        };
        assert!(is_fair && c == 0, "{scheduler}: {a}, {b}, {c}");
    }
    let mut answers = BTreeSet::new();
    for _ in 0..20 {
        answers.insert(rig.flow(7).await.ask().await);
    }
    assert_eq!(answers.len(), 1);
}

#[tokio::test]
async fn a_backend_that_refuses_is_set_aside_unless_it_is_the_only_one() {
    let rig = Rig::start().await;
    let address = SocketAddr::from((rig.subnet.node(9), 7777));
    let info = rig.listen("UDP", 8000, address).await;
    let player = rig.flow(0).await;
    let source = Pod::on(address).await.echo(&player, b"before a restart").await;
    player.0.send(b"lost").await.unwrap();
    // The relay has seen the refusal by the time that it has taken a change.
    rig.register(&info, address, 100).await;
    assert_eq!(Pod::on(address).await.echo(&player, b"after it").await, source);

    rig.register(&info, udp_backend("a").await, 1).await;
    eventually("the other backend", async || {
        player.0.send(b"hello").await.unwrap();
        has_mail(&player.0)
    })
    .await;
    assert_eq!(rig.flow(1).await.ask().await, "a");
}

#[tokio::test]
async fn a_silent_flow_ends_and_frees_its_share() {
    let rig = Rig::start_within(Limits { max_connections: 16, ..Limits::default() }, |_| {}).await;
    let info = rig.listen("UDP", 8000, udp_backend("a").await).await;
    let flows = [rig.flow(0).await, rig.flow(0).await, rig.flow(0).await];
    assert_eq!([flows[0].ask().await, flows[1].ask().await], ["a", "a"]);
    flows[2].0.send(b"hello").await.unwrap();
    assert_eq!(rig.flow(1).await.ask().await, "a");
    assert!(!has_mail(&flows[2].0));

    rig.configure(&info, json!({"idleTimeout": "1"})).await;
    eventually("room", async || {
        flows[2].0.send(b"hello").await.unwrap();
        has_mail(&flows[2].0)
    })
    .await;
}

#[tokio::test]
async fn the_smallest_and_the_largest_datagram_pass_between_families() {
    let rig = Rig::start().await;
    let pod = Pod::on("[::1]:0").await;
    rig.listen("UDP", 8000, pod.address()).await;
    let player = rig.flow(0).await;
    assert_eq!(pod.echo(&player, &[]).await, pod.echo(&player, &vec![7; 65_507]).await);
}

#[tokio::test]
async fn a_udp_port_that_was_lost_while_down_returns() {
    let mut rig = Rig::start().await;
    rig.listen("UDP", 8000, udp_backend("a").await).await;
    rig.listen("UDP", 8001, udp_backend("b").await).await;
    rig.stop().await;
    let squatter = UdpSocket::bind(rig.at(8000)).await.unwrap();
    rig.launch().await.unwrap();
    assert_eq!(Flow::open_from(rig.subnet.node(0), rig.at(8001)).await.ask().await, "b");
    assert_eq!(rig.metric("unbound_ports").await, 1);

    drop(squatter);
    eventually("the port", async || rig.metric("unbound_ports").await == 0).await;
    assert_eq!(rig.flow(0).await.ask().await, "a");
}

#[tokio::test]
async fn the_relay_takes_over_from_a_running_nginx_of_the_last_release() {
    let mut rig = Rig::start().await;
    rig.crash().await;
    let backend = udp_backend("a").await;
    // Its token file began with a byte order mark, too.
    let state = include_str!("first_release_state.json").replace("Tcp", "Udp").replace("name:", "name:\u{feff}");
    rig.save_state(&state, backend);
    let server = format!("stream {{\nserver {{ listen {} udp; return \"nginx hello\"; }}", rig.at(8000));
    let config = fs::read_to_string(rig.file("nginx.conf")).unwrap();
    fs::write(rig.file("nginx.conf"), config.replace("stream {", &server).replace("serving ", "serving 0")).unwrap();
    let master = rig.master().unwrap();
    let first_worker = master.children().next().unwrap();
    master.signal(Signal::SIGHUP);
    eventually("the reload", async || !first_worker.is_alive()).await;
    let player = rig.flow(0).await;
    assert_eq!(player.ask().await, "nginx");

    rig.launch().await.unwrap();
    assert_eq!((player.ask().await.as_str(), rig.master()), ("a", Some(master)));
    rig.deregister(&rig.listeners().await[0]["lbInfo"], backend).await;
    assert_eq!(rig.listeners().await[0]["backends"], json!([]));
}
