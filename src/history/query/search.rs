//! Finding ports by name, address or number.

use anyhow::Result;
use berth_actors::model::balancer::{HolderKey, Listener};
use berth_actors::model::{Balancer, ListenerKey, ObjectRef, Target};
use serde::{Deserialize, Serialize};

use super::state::{Port, Problem};
use super::{Question, Reader};
use crate::history::time::Moment;

const MAX_HITS: usize = 100;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub text: String,
    #[serde(default)]
    pub at: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Hits {
    pub ports: Vec<Port>,
    pub port_count: usize,
    /// Matching claims that wait for their ports.
    pub waiting: Vec<Problem>,
}

impl Question for Search {
    const NAME: &str = "search";
    type Answer = Hits;

    fn answer(&self, reader: &Reader) -> Result<Hits> {
        let (world, text) = (reader.world(self.at)?, self.text.trim().to_lowercase());
        let number = text.trim_start_matches(':').parse::<u16>().ok();
        let names = |object: &ObjectRef| object.as_str().contains(&text);
        let is_holder = |key: &HolderKey| {
            names(&key.claim) || matches!(&*key.target, Target::Pod { pod, ip, .. } if names(pod) || **ip == *text)
        };
        let matches = |balancer: &Balancer, key: &ListenerKey, listener: &Listener| match number {
            Some(number) => key.port == number,
            None => {
                let (owner, address) = (&listener.grant.owner, balancer.address.as_deref().unwrap_or_default());
                owner.target.iter().chain([&owner.claim]).any(names)
                    || format!("{} {address}:{key}", balancer.name).to_lowercase().contains(&text)
                    || listener.holders.keys().any(is_holder)
            }
        };
        let all = world.balancers.values().flat_map(|b| b.listeners.iter().map(move |(key, held)| (b, key, held)));
        let mut hits = all.filter(|(balancer, key, held)| matches(balancer, key, held));
        let ports: Vec<_> = hits.by_ref().take(MAX_HITS).map(|(b, key, held)| Port::held(b, key, held)).collect();
        let claims = world.pools.values().flat_map(|pool| pool.claims.iter()).filter(|(claim, _)| names(claim));
        let waiting = claims.filter_map(|(_, claim)| Problem::of_claim(claim, &world)).take(MAX_HITS).collect();
        Ok(Hits { port_count: ports.len() + hits.count(), ports, waiting })
    }
}
