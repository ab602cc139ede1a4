//! One open port of the relay.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::time::{interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::flows::{Flows, MAX_DATAGRAM_BYTES};
use super::routes::Route;

/// Room for a burst while other ports have their turn. The kernel may allow less.
const RECEIVE_BUFFER_BYTES: usize = 1 << 20;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const BIND_ATTEMPTS: usize = 5;
const BIND_PAUSE: Duration = Duration::from_millis(50);

pub struct Port {
    pub flows: Arc<Mutex<Flows>>,
    task: AbortOnDropHandle<()>,
}

impl Port {
    pub fn open(socket: UdpSocket, route: Route, count_of_all_ports: Arc<AtomicUsize>) -> Self {
        let socket = Arc::new(socket);
        let flows = Flows::new(socket.clone(), route, count_of_all_ports);
        Self { task: AbortOnDropHandle::new(tokio::spawn(receive(socket, flows.clone()))), flows }
    }

    /// Returns once its flows have ended and its address is free.
    pub async fn close(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

/// The driver has just bound the address to see that it is free, and the kernel may not have let go of it yet.
pub async fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    for _ in 1..BIND_ATTEMPTS {
        match bind_once(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => sleep(BIND_PAUSE).await,
            bound => return bound,
        }
    }
    bind_once(address).await
}

async fn bind_once(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address).await?;
    SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    Ok(socket)
}

/// tokio ends a task's turn after a number of reads, so a flooded port leaves time for the others.
async fn receive(socket: Arc<UdpSocket>, flows: Arc<Mutex<Flows>>) {
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    let mut idle_checks = interval(IDLE_CHECK_INTERVAL);
    loop {
        tokio::select! {
            biased;
            _ = idle_checks.tick() => flows.lock().end_idle(),
            received = socket.recv_from(&mut datagram) => {
                if let Ok((length, client)) = received {
                    flows.lock().forward(client, &datagram[..length]);
                }
            }
        }
    }
}
