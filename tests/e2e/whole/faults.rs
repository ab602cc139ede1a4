//! What goes wrong in a round. Each fault lasts until the round's moves are over.

use std::sync::Arc;

use parking_lot::Mutex;

use super::balancers::Balancers;
use crate::support::pair::Pair;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DriverFault {
    None,
    /// Every other call fails.
    Fails,
    /// Every other call does its work, and then answers with an error.
    LosesReplies,
    /// It forgets its first listener.
    Forgets,
}

impl DriverFault {
    pub const ALL: [Self; 4] = [Self::None, Self::Fails, Self::LosesReplies, Self::Forgets];

    /// Has the driver answer from `balancers`, with this fault in place of the last.
    pub fn begin(self, driver: &TestDriver, balancers: &Arc<Mutex<Balancers>>) {
        if self == Self::Forgets {
            let mut balancers = balancers.lock();
            if let Some(first) = balancers.own_sockets().first() {
                balancers.listeners.remove(first);
            }
        }
        let balancers = balancers.clone();
        let mut is_hit = false;
        driver.react(move |hook, request| {
            is_hit = !is_hit;
            if is_hit && self == Self::Fails {
                return Some(Reaction::fail("not now"));
            }
            let reply = balancers.lock().answer(hook, request)?;
            Some(if is_hit && self == Self::LosesReplies { Reaction::Status(502) } else { Reaction::Reply(reply) })
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BerthFault {
    None,
    Kill,
    Stop,
    Pause,
    /// The leader reaches neither the API server nor its standby.
    CutLinks,
    /// Both Berths are killed, and come back on empty volumes.
    LoseVolumes,
}

impl BerthFault {
    pub const ALL: [Self; 6] = [Self::None, Self::Kill, Self::Stop, Self::Pause, Self::CutLinks, Self::LoseVolumes];

    pub async fn strike(self, pair: &Pair) -> Result<()> {
        let leader = pair.cluster.berth().process();
        match self {
            Self::None => {}
            Self::Kill => leader.kill().await?,
            Self::Stop => leader.signal(Signal::SIGTERM)?,
            Self::Pause => leader.signal(Signal::SIGSTOP)?,
            Self::CutLinks => {
                pair.sites[0].api.cut();
                pair.sites[0].peers.cut();
            }
            Self::LoseVolumes => {
                pair.standby.process().kill().await?;
                leader.kill().await?;
            }
        }
        Ok(())
    }

    /// Waits until one Berth leads, and the other has its whole log.
    pub async fn end(self, pair: &mut Pair) -> Result<()> {
        match self {
            Self::None => {}
            Self::Kill | Self::Stop => {
                pair.taken_over().await?;
                pair.restart_standby().await?;
            }
            Self::Pause => {
                pair.taken_over().await?;
                pair.standby.process().signal(Signal::SIGCONT)?;
            }
            Self::CutLinks => {
                pair.taken_over().await?;
                pair.sites[1].api.mend();
                pair.sites[1].peers.mend();
            }
            Self::LoseVolumes => {
                for site in &pair.sites {
                    std::fs::remove_dir_all(site.data_dir())?;
                }
                let leader = pair.sites[0].spawn(&pair.cluster)?;
                pair.cluster.berth.insert(leader).wait_ready().await?;
                pair.standby = pair.sites[1].spawn(&pair.cluster)?;
            }
        }
        pair.in_step().await
    }
}
