//! The relay's process: it opens and closes ports as the driver orders.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::Routes;
use super::port::{self, Port};
use super::wire::{self, DEADLINE, Order, Report};
use crate::edge::nginx::account::Account;
use crate::edge::nginx::data_dir::RELAY_SOCKET;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Ports {
    by_address: BTreeMap<SocketAddr, Port>,
    flow_count: Arc<AtomicUsize>,
}

/// Takes orders in the working directory, which is the driver's. Like nginx's worker, it uses one core.
pub fn run() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let orders = UnixListener::bind(RELAY_SOCKET).with_context(|| format!("cannot listen on {RELAY_SOCKET}"))?;
        let driver = Uid::effective();
        if let Some(account) = Account::instead_of_root()? {
            account.enter().context("the relay cannot give up root")?;
        }
        serve(orders, driver).await;
        Ok(())
    })
}

/// Works until it is told to stop.
pub async fn serve(orders: UnixListener, driver: Uid) {
    let mut ports = Ports::default();
    loop {
        let Ok((mut connection, _)) = orders.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(order) = read_order(&mut connection, driver).await else { continue };
        let is_last = matches!(order, Order::Stop);
        let outcome = match order {
            Order::Report => Ok(()),
            Order::Serve(routes) => ports.serve(routes).await,
            Order::Stop => ports.serve(Routes::default()).await,
        };
        // A driver that has hung up will ask again.
        let _ = timeout(DEADLINE, wire::send(&mut connection, &ports.report(outcome))).await;
        if is_last {
            return;
        }
    }
}

async fn read_order(connection: &mut UnixStream, driver: Uid) -> Result<Order> {
    let sender = Uid::from_raw(connection.peer_cred()?.uid());
    ensure!(sender == driver || sender.is_root(), "the order is another user's");
    timeout(DEADLINE, wire::receive(connection)).await?
}

impl Ports {
    async fn serve(&mut self, Routes(routes): Routes) -> Result<()> {
        // Only binding can fail, so it comes before any change.
        let mut bound = BTreeMap::new();
        for &address in routes.keys().filter(|address| !self.by_address.contains_key(address)) {
            bound.insert(address, port::bind(address).await.with_context(|| format!("cannot bind UDP {address}"))?);
        }
        let unwanted: Vec<_> = self.by_address.extract_if(.., |address, _| !routes.contains_key(address)).collect();
        for (_, port) in unwanted {
            port.close().await;
        }
        for (address, route) in routes {
            if let Some(socket) = bound.remove(&address) {
                self.by_address.insert(address, Port::open(socket, route, self.flow_count.clone()));
            } else if let Some(port) = self.by_address.get(&address) {
                port.flows.lock().follow(route);
            }
        }
        Ok(())
    }

    fn report(&self, outcome: Result<()>) -> Report {
        let refusals = self.by_address.iter().map(|(address, port)| (*address, port.flows.lock().take_refusals()));
        Report {
            failure: outcome.err().map(|error| format!("{error:#}")),
            ports: self.by_address.keys().copied().collect(),
            refusals: refusals.filter(|(_, count)| *count > 0).collect(),
        }
    }
}
