//! The flows of one port. Each has a socket of its own, from which its backend hears the client.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::backends::Backends;
use super::routes::Route;

pub const MAX_DATAGRAM_BYTES: usize = 65_535;

/// Nothing here waits. A datagram that finds a socket's buffer full is lost, as it would be in a router.
pub struct Flows {
    /// For the tasks of its flows.
    this: Weak<Mutex<Self>>,
    /// The port's own socket.
    front: Arc<UdpSocket>,
    route: Route,
    by_client: HashMap<SocketAddr, Flow>,
    count_by_ip: HashMap<IpAddr, usize>,
    count_of_all_ports: Arc<AtomicUsize>,
    backends: Backends,
    refusals: u64,
    reply: Vec<u8>,
}

struct Flow {
    backend: SocketAddr,
    /// It is connected, so nobody but the backend can answer.
    socket: Arc<UdpSocket>,
    last_datagram: Instant,
    _replies: AbortOnDropHandle<()>,
}

impl Flows {
    pub fn new(front: Arc<UdpSocket>, route: Route, count_of_all_ports: Arc<AtomicUsize>) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|this| {
            Mutex::new(Self {
                this: this.clone(),
                front,
                route,
                by_client: HashMap::new(),
                count_by_ip: HashMap::new(),
                count_of_all_ports,
                backends: Backends::default(),
                refusals: 0,
                reply: vec![0; MAX_DATAGRAM_BYTES],
            })
        })
    }

    /// Ends the flows that `route` would not allow, and no others. A removed backend's IP may soon be a stranger's.
    pub fn follow(&mut self, route: Route) {
        if route == self.route {
            return;
        }
        let has_new_owner = route.listener_id != self.route.listener_id;
        self.end_where(|client, flow| {
            has_new_owner || !route.admits(client.ip()) || !route.backends.contains_key(&flow.backend)
        });
        self.backends.forget_all_but_those_of(&route);
        self.route = route;
    }

    pub fn end_idle(&mut self) {
        let idle_timeout = self.route.idle_timeout;
        self.end_where(|_, flow| flow.last_datagram.elapsed() > idle_timeout);
    }

    pub fn take_refusals(&mut self) -> u64 {
        std::mem::take(&mut self.refusals)
    }

    /// Passes on a client's datagram, in a new flow if need be.
    pub fn forward(&mut self, client: SocketAddr, datagram: &[u8]) {
        if !self.by_client.contains_key(&client) {
            self.open(client);
        }
        let Some(flow) = self.by_client.get_mut(&client) else { return };
        flow.last_datagram = Instant::now();
        // tokio would not send until it has polled a new socket.
        if let Err(error) = SockRef::from(&flow.socket).send(datagram) {
            self.note_error(client, &error);
        }
    }

    /// Passes on one reply of the client's backend. It fails only with `WouldBlock`, when there is none.
    fn pass_reply(&mut self, client: SocketAddr) -> io::Result<()> {
        let flow = self.by_client.get_mut(&client).ok_or(ErrorKind::WouldBlock)?;
        match (&*SockRef::from(&flow.socket)).read(&mut self.reply) {
            Ok(length) => {
                flow.last_datagram = Instant::now();
                let _ = SockRef::from(&self.front).send_to(&self.reply[..length], &client.into());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            Err(error) => self.note_error(client, &error),
        }
        Ok(())
    }

    fn open(&mut self, client: SocketAddr) {
        if !self.route.admits(client.ip()) {
            return;
        }
        let of_client = self.count_by_ip.get(&client.ip()).copied().unwrap_or(0);
        let of_all_ports = self.count_of_all_ports.load(Ordering::Relaxed);
        if !self.route.limits.have_room(of_client, self.by_client.len(), of_all_ports) {
            self.refusals += 1;
            return;
        }
        let Some(backend) = self.backends.choose(&self.route, client) else { return };
        let socket = match connect(backend) {
            Ok(socket) => Arc::new(socket),
            Err(error) if is_unreachable(&error) => return self.backends.set_aside(backend),
            Err(_) => {
                // The machine has no file or source port left.
                self.refusals += 1;
                return;
            }
        };
        let replies = AbortOnDropHandle::new(tokio::spawn(pass_replies(self.this.clone(), client, socket.clone())));
        self.by_client.insert(client, Flow { backend, socket, last_datagram: Instant::now(), _replies: replies });
        *self.count_by_ip.entry(client.ip()).or_default() += 1;
        self.count_of_all_ports.fetch_add(1, Ordering::Relaxed);
        self.backends.add_flow(backend);
    }

    /// A flow leaves a backend that refuses it, if there is a better one.
    fn note_error(&mut self, client: SocketAddr, error: &io::Error) {
        let Some(flow) = self.by_client.get(&client) else { return };
        if !is_unreachable(error) {
            return;
        }
        self.backends.set_aside(flow.backend);
        if self.backends.choose(&self.route, client).is_some_and(|next| !self.backends.is_aside(next)) {
            self.end(client);
        }
    }

    fn end_where(&mut self, must_end: impl Fn(SocketAddr, &Flow) -> bool) {
        let ending = self.by_client.iter().filter(|(client, flow)| must_end(**client, flow));
        for client in Vec::from_iter(ending.map(|(client, _)| *client)) {
            self.end(client);
        }
    }

    fn end(&mut self, client: SocketAddr) {
        let Some(flow) = self.by_client.remove(&client) else { return };
        if let Some(count @ 2..) = self.count_by_ip.remove(&client.ip()) {
            self.count_by_ip.insert(client.ip(), count - 1);
        }
        self.count_of_all_ports.fetch_sub(1, Ordering::Relaxed);
        self.backends.remove_flow(flow.backend);
    }
}

impl Drop for Flows {
    fn drop(&mut self) {
        self.count_of_all_ports.fetch_sub(self.by_client.len(), Ordering::Relaxed);
    }
}

async fn pass_replies(flows: Weak<Mutex<Flows>>, client: SocketAddr, socket: Arc<UdpSocket>) {
    let pass_one = || flows.upgrade().ok_or(ErrorKind::NotConnected)?.lock().pass_reply(client);
    while socket.async_io(Interest::READABLE | Interest::ERROR, pass_one).await.is_ok() {}
}

fn connect(backend: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(backend), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.connect(&backend.into())?;
    UdpSocket::from_std(socket.into())
}

fn is_unreachable(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
}
