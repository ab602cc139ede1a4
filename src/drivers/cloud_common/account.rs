//! Makes sure that no instance leaves Berth's records in silence while it may still cost money.

use std::sync::Arc;

use berth_actors::model::balancer::Answer;
use berth_actors::model::{Attributes, Balancer};

use super::signing::digest;
use super::{Keys, Marks, Result};
use crate::capabilities::instance::id_of;
use crate::cluster::POOLS;
use crate::drivers::DriverContext;

/// In the handle of an instance that Berth created: a digest of the id of the access key that did.
const KEY_DIGEST: &str = "keyDigest";

/// What became of an instance that was to be deleted.
#[derive(Clone, Copy)]
pub enum Deletion {
    Done,
    NotFound,
    /// It does not carry Berth's marks, so it stays.
    Unmarked,
}

/// Whoever the keys in a pool's Secret belong to.
#[derive(Clone)]
pub struct Account {
    pub context: Arc<dyn DriverContext>,
    pub keys: Keys,
}

impl Account {
    pub fn new(context: Arc<dyn DriverContext>, secret_name: String) -> Self {
        Self { keys: Keys::InSecret { context: context.clone(), name: secret_name }, context }
    }

    pub fn marks(&self, balancer: &Balancer) -> Marks {
        Marks::of(balancer, self.context.cluster_id())
    }

    fn key_digest(&self) -> Result<String> {
        Ok(digest(&self.keys.credentials()?.id).chars().take(8).collect())
    }

    /// The answer to a creation.
    pub fn created(&self, mut handle: Attributes) -> Result<Answer> {
        handle.insert(KEY_DIGEST.into(), self.key_digest()?);
        Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() })
    }

    /// The answer to a deletion.
    pub async fn deleted(&self, balancer: &Balancer, deletion: Deletion) -> Result<Answer> {
        let (reason, message) = match (deletion, id_of(balancer)) {
            (Deletion::Done, _) | (_, None) => return Ok(Answer::default()),
            (Deletion::Unmarked, Some(id)) => {
                ("BalancerRetained", format!("{id} does not carry Berth's marks, so it is left running"))
            }
            (Deletion::NotFound, Some(id)) => {
                self.check_same_key(balancer, id)?;
                ("BalancerNotFound", format!("the cloud does not list {id}, so it counts as deleted"))
            }
        };
        let message = format!("{}: {message}", balancer.name);
        tracing::warn!("{message}");
        let pool = POOLS.object("", balancer.spec.pool_name());
        self.context.warn(&pool, reason, &message).await;
        Ok(Answer::default())
    }

    /// The keys of another account would not find the instance either.
    fn check_same_key(&self, balancer: &Balancer, id: &str) -> Result<()> {
        let known = balancer.handle.as_ref().and_then(|handle| handle.get(KEY_DIGEST));
        if known.is_none() || known == Some(&self.key_digest()?) {
            return Ok(());
        }
        Err(format!(
            "the cloud does not list {id}, but another access key created it; give the pool keys of that \
             account, or if the instance is gone, run `berth abandon {}`",
            balancer.name
        )
        .into())
    }
}
