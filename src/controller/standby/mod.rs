//! Several Berths with one history: the leader streams its log, and the others copy it.

mod follower;
mod label;
mod leader;
mod peer_status;
mod replica;
mod this_berth;
mod tls;
mod token;
mod wire;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_actors::runtime::Journal;
use berth_store::{Log, Retention};
use follower::Follower;
pub use label::keep_label;
use leader::Leader;
pub use peer_status::PeerStatus;
use replica::Replica;
use this_berth::ThisBerth;
use tls::Certificate;
use token::Token;
use tokio::net::UdpSocket;
use tokio::sync::watch;
pub use wire::Versions;

use super::start::Store;
use super::tasks::{Tasks, endless};
use crate::cluster::lease::{Lease, LeaseState, Peer};
use crate::cluster::{Kube, SECRETS};
use crate::reconcile::objects::Shared;
use crate::support::bind;
use crate::support::host::Listener;

/// A standby that lacks the last few records leaves a free Lease to the others for this long.
const WAIT_IF_BEHIND: Duration = Duration::from_secs(1);
const WAIT_IF_STALE: Duration = Duration::from_secs(3);
const WAIT_IF_EMPTY: Duration = Duration::from_secs(5);
/// A leader that stopped in order is probably restarting, and has the only whole history.
const LEASES_TO_WAIT_FOR_RESTART: u32 = 8;
/// One that cannot write leads only if nobody else will.
const LEASES_TO_WAIT_IF_UNFIT: u32 = 2;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "standby")]
#[command(next_help_heading = "Standby")]
pub struct Args {
    /// Where to stream the log to standbys; with it, this Berth is a standby while another holds the Lease
    #[arg(long, env = "BERTH_PEER_LISTEN", value_name = "ADDR", requires = "peer_token")]
    pub peer_listen: Option<SocketAddr>,

    /// A file with any text, the same for every Berth of the cluster
    #[arg(long, env = "BERTH_PEER_TOKEN_FILE", value_name = "FILE", requires = "peer_listen", group = "peer_token")]
    peer_token_file: Option<PathBuf>,

    /// A Secret in Berth's namespace with that text under the key `token`; Berth makes a random one if it is missing
    #[arg(long, env = "BERTH_PEER_TOKEN_SECRET", value_name = "NAME", requires = "peer_listen", group = "peer_token")]
    peer_token_secret: Option<String>,

    /// Where standbys reach this Berth [default: --peer-listen, or for 0.0.0.0 the address that faces the API server]
    #[arg(long, env = "BERTH_PEER_ADVERTISE", value_name = "ADDR", requires = "peer_listen")]
    peer_advertise: Option<SocketAddr>,

    /// This Berth's pod, which gets the label berth.dev/leader while it holds the Lease
    #[arg(long, env = "BERTH_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,
}

/// This Berth as one of several.
pub struct Peering {
    me: Arc<ThisBerth>,
    listener: Listener,
    certificate: Certificate,
    pub offer: Peer,
}

impl Peering {
    /// `None` without `--peer-listen`.
    pub async fn bind(
        args: &Args,
        kube: &Kube,
        cluster: &str,
        namespace: &str,
        tasks: &mut Tasks,
    ) -> Result<Option<Self>> {
        let Some(address) = args.peer_listen else { return Ok(None) };
        let token = match &args.peer_token_secret {
            Some(name) => Token::in_secret(kube, SECRETS.object(namespace, name)).await?,
            None => Token::in_file(args.peer_token_file.clone().context("give --peer-token-file")?).await?,
        };
        if let Token::Secret(token) = &token {
            tasks.spawn(endless(token.clone().follow()));
        }
        let listener = bind(address, "--peer-listen").await?;
        let mut address = args.peer_advertise.unwrap_or(listener.address);
        if address.ip().is_unspecified() {
            let found = facing_api_server(kube).await;
            address.set_ip(found.context("cannot tell this machine's address; give --peer-advertise")?.ip());
        }
        let certificate = Certificate::new()?;
        let offer = Peer { address: address.to_string(), certificate: certificate.public() };
        let name = args.pod_name.clone().unwrap_or(address.to_string());
        let me = Arc::new(ThisBerth { name, cluster: cluster.to_owned(), token, status: PeerStatus::new() });
        Ok(Some(Self { me, listener, certificate, offer }))
    }

    pub fn name(&self) -> String {
        self.me.name.clone()
    }

    pub fn status(&self) -> Arc<PeerStatus> {
        self.me.status.clone()
    }

    /// Copies the leader's log until this Berth has the Lease. Also returns how far that leader's watches had come.
    pub async fn stand_by(
        &self,
        store: Store,
        lease: &mut Lease,
        data_dir: &Path,
        lease_duration: Duration,
        retention: Retention,
    ) -> Result<(Store, Versions)> {
        let log = store.log.clone();
        let epoch = store.world.epoch;
        let replica = Replica::new(store, data_dir.to_owned());
        let follower = Follower { me: &self.me, replica: &replica };
        let leader = watch::Sender::new(None);
        let on_sighting = |seen: &LeaseState| {
            self.me.status.note_leader_is_alone(seen.is_held && seen.peer.is_none());
            let peer = seen.peer.clone().filter(|peer| peer.address != self.offer.address);
            if *leader.borrow() != peer {
                leader.send_replace(peer);
            }
            self.wait_before_taking_lease(&log, seen, lease_duration)
        };
        tokio::select! {
            acquired = lease.acquire(epoch, on_sighting) => acquired?,
            never = follower.run(leader.subscribe()) => match never {},
            never = replica.look_after_files(retention) => match never {},
        }
        self.me.status.lead();
        replica.finish().await
    }

    /// How long to leave a free Lease to a Berth that can write, or that has more of the history.
    fn wait_before_taking_lease(&self, log: &Log, seen: &LeaseState, lease_duration: Duration) -> Duration {
        let is_unfit = seen.unfit.as_ref() == Some(&self.me.name) || log.status().borrow().failure.is_some();
        let may_come_back = !seen.is_held && seen.unfit.is_none();
        if is_unfit {
            lease_duration * LEASES_TO_WAIT_IF_UNFIT
        } else if seen.note.head.is_none_or(|head| log.archive().contains(head)) {
            Duration::ZERO
        } else if may_come_back {
            lease_duration * LEASES_TO_WAIT_FOR_RESTART
        } else if self.me.status.was_in_step_in(seen.note.epoch) {
            WAIT_IF_BEHIND
        } else if log.archive().head().seq > 0 {
            WAIT_IF_STALE
        } else {
            WAIT_IF_EMPTY
        }
    }

    /// Serves standbys until the log has closed and they have its end.
    pub async fn lead(self, journal: Journal, epoch: u64, shared: Arc<Shared>) {
        Leader { me: self.me, certificate: self.certificate, journal, epoch, shared }.serve(self.listener).await;
    }
}

/// Connecting a UDP socket picks a route, and sends nothing.
async fn facing_api_server(kube: &Kube) -> Result<SocketAddr> {
    let addresses = url::Url::parse(&kube.server)?.socket_addrs(|| None)?;
    let server = *addresses.first().context("the server has no address")?;
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?)
}
