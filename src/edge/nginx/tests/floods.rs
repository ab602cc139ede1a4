//! A flooded port is held to its share, and the other ports go on serving and changing.

use std::collections::BTreeSet;

use tokio::io::AsyncWriteExt;
use tokio::net::UdpSocket;

use super::peers::*;
use super::*;

const MAX_CONNECTIONS: u32 = 64;
/// More than the worker has slots.
const FLOOD: usize = 400;

/// A driver with a neighbour on TCP and UDP 8001.
async fn crowded() -> Rig {
    let rig = Rig::start_within(Limits { max_connections: MAX_CONNECTIONS, ..Limits::default() }, |_| {}).await;
    tokio::join!(rig.listen("TCP", 8001, tcp_backend("t").await), rig.listen("UDP", 8001, udp_backend("u").await));
    rig
}

impl Rig {
    async fn await_refusals(&self, protocol: &str, count: usize) {
        let name = format!(r#"refused_total{{protocol="{protocol}",address="{}",port="8000"}}"#, self.ip());
        eventually("the refusals", async || self.metric(&name).await >= count as u64).await;
    }

    async fn assert_others_are_served(&self) {
        assert_eq!(ask(self.at(8001)).await.unwrap(), "t");
        assert_eq!(Flow::open_from(self.subnet.node(0), self.at(8001)).await.ask().await, "u");
        self.listen("TCP", 8002, tcp_backend("new").await).await;
        assert_eq!(ask(self.at(8002)).await.unwrap(), "new");
    }
}

#[tokio::test]
async fn a_udp_port_gets_a_quarter_and_one_client_half_of_that() {
    let rig = crowded().await;
    let backend = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    rig.listen("UDP", 8000, backend.local_addr().unwrap()).await;
    let neighbour = Flow::open_from(rig.subnet.node(0), rig.at(8001)).await;
    let mut flows = Vec::new();
    let mut sessions = BTreeSet::new();
    for (clients, admitted) in [(1..2, 8), (2..10, 16)] {
        for client in clients.cycle().take(FLOOD / 2) {
            let flow = Flow::open_from(rig.subnet.node(client), rig.at(8000)).await;
            flow.0.send(b"flood").await.unwrap();
            flows.push(flow);
            assert_eq!(neighbour.ask().await, "u");
        }
        rig.await_refusals("UDP", flows.len() - admitted).await;
        while sessions.len() < admitted {
            sessions.insert(backend.recv_from(&mut [0; 8]).await.unwrap().1);
        }
        assert!(backend.try_recv(&mut [0; 8]).is_err());
    }
    rig.assert_others_are_served().await;
}

#[tokio::test]
async fn two_flooded_udp_ports_leave_a_third_its_even_share() {
    let rig = crowded().await;
    let mut flood = Vec::new();
    for port in [8003, 8000] {
        rig.listen("UDP", port, udp_backend("flooded").await).await;
        for client in 0..MAX_CONNECTIONS / 4 {
            let flow = Flow::open_from(rig.subnet.node(client as u8), rig.at(port)).await;
            assert_eq!(flow.ask().await, "flooded");
            flood.push(flow);
        }
    }
    Flow::open_from(rig.subnet.node(0), rig.at(8000)).await.0.send(b"one more").await.unwrap();
    rig.await_refusals("UDP", 1).await;
    rig.assert_others_are_served().await;
}

#[tokio::test]
async fn a_tcp_or_http_port_gets_half_even_if_no_request_ever_ends() {
    for protocol in ["TCP", "HTTP"] {
        let rig = crowded().await;
        rig.listen(protocol, 8000, http_backend("h").await).await;
        let mut flood = Vec::new();
        for _ in 0..FLOOD {
            let mut connection = Connection::open(rig.at(8000)).await.unwrap();
            let _ = connection.0.write_all(b"GET / HTTP/1.1\r\n").await;
            flood.push(connection);
        }
        rig.await_refusals("TCP", FLOOD - MAX_CONNECTIONS as usize / 2).await;
        assert_eq!(ask(rig.at(8001)).await.unwrap(), "t");

        // The share is free again when the flood ends, with no reload in between.
        let url = format!("http://{}/", rig.at(8000));
        flood.truncate(MAX_CONNECTIONS as usize / 4);
        eventually("room", async || fetch(rig.client.get(&url)).await == "h / 0").await;
        rig.assert_others_are_served().await;
    }
}
