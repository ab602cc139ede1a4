//! The ports that a pool's webhook driver cannot serve, such as a node's own. They are never granted.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::DesiredPool;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{ObjectRef, PortRules};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::interval;

use crate::api::{DriverSpec, WebhookSpec};
use crate::cluster::{Cluster, Meta, Object, POOLS, Part, Pool};
use crate::hooks::{Client, Credentials, HookError};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::Env;
use crate::support::PortSet;

const INTERVAL: Duration = Duration::from_secs(15);
/// A new pool grants nothing for this long at most.
const DEADLINE: Duration = Duration::from_secs(2);

static ANSWERS: Part<HashMap<ObjectRef, Asked>> = Part::new(&POOLS, HashMap::new);

#[derive(Clone, PartialEq)]
struct Asked {
    /// A new pool of the same name must not start from an old answer.
    pool_uid: Arc<str>,
    driver: WebhookSpec,
    answer: Answer,
}

impl Asked {
    fn is_for(&self, pool: &Meta, driver: &WebhookSpec) -> bool {
        self.pool_uid == pool.uid && self.driver == *driver
    }
}

#[derive(Clone, PartialEq)]
enum Answer {
    Reserves(BTreeSet<u16>),
    /// The driver does not know the question, and is not asked again.
    NeverReserves,
    Unreachable,
}

/// The desired state of a pool whose own settings amount to `spec`.
pub fn desired(reader: &Reader, pool: &Object<Pool>, mut spec: PoolSpec) -> DesiredPool {
    let Some(driver) = webhook_of(pool) else { return DesiredPool::Spec(Arc::new(spec)) };
    let asked = reader.part(&ANSWERS).get(&pool.meta.object).filter(|asked| asked.is_for(&pool.meta, &driver));
    let recorded = reader.recorded_pool(pool.meta.name());
    let has_balancers = pool.get().and_then(|pool| pool.status.as_ref()).is_some_and(|status| status.balancers > 0);
    let is_dry_run = reader.settings.is_dry_run();
    let reserved = match (asked.map(|asked| &asked.answer), recorded) {
        (Some(Answer::Reserves(ports)), _) => ports.clone(),
        (Some(Answer::NeverReserves), _) => BTreeSet::new(),
        // What it reserved before is in the log, and holds until it answers again.
        (_, Some(recorded)) => reserved_in(&recorded.spec.rules, &spec.rules),
        (None, None) if !has_balancers && !is_dry_run => return DesiredPool::Frozen,
        (_, None) => BTreeSet::new(),
    };
    // Even none are recorded, or the blocked ports could later pass for the driver's.
    spec.rules.reserved = (!reserved.is_empty() || !spec.rules.blocked.is_empty()).then_some(reserved);
    DesiredPool::Spec(Arc::new(spec))
}

/// Format 1 kept the driver's ports among the blocked ones.
fn reserved_in(recorded: &PortRules, desired: &PortRules) -> BTreeSet<u16> {
    recorded.reserved.clone().unwrap_or_else(|| &recorded.blocked - &desired.blocked)
}

/// Asks each pool's driver when the pool appears or names another, and then regularly.
pub async fn follow(env: Arc<Env>) {
    let mut changes = env.shared.versions.subscribe();
    let mut ticks = interval(INTERVAL);
    let mut questions = FuturesUnordered::new();
    let mut waiting = BTreeSet::new();
    loop {
        let is_tick = tokio::select! {
            _ = ticks.tick() => true,
            Ok(()) = changes.changed() => false,
            Some((pool, asked)) = questions.next() => {
                waiting.remove(&pool);
                note(&env, pool, asked);
                false
            }
        };
        if is_tick {
            forget_deleted(&mut env.shared.cache.write().cluster);
        }
        let due = due(&env.shared.cache.read().cluster, is_tick);
        for (pool, driver) in due {
            if waiting.insert(pool.object.clone()) {
                questions.push(ask(&env, pool, driver));
            }
        }
    }
}

fn webhook_of(pool: &Object<Pool>) -> Option<WebhookSpec> {
    match pool.get()?.spec.driver.get() {
        Ok(DriverSpec::Webhook(driver)) => Some(driver.clone()),
        _ => None,
    }
}

fn forget_deleted(cluster: &mut Cluster) {
    let pools: BTreeSet<_> = cluster.pools.iter().map(|pool| pool.meta.object.clone()).collect();
    cluster.part_mut(&ANSWERS).retain(|pool, _| pools.contains(pool));
}

fn due(cluster: &Cluster, is_tick: bool) -> Vec<(Arc<Meta>, WebhookSpec)> {
    let is_due = |(pool, driver): &(Arc<Meta>, WebhookSpec)| match cluster.part(&ANSWERS).get(&pool.object) {
        Some(asked) if asked.is_for(pool, driver) => is_tick && asked.answer != Answer::NeverReserves,
        _ => true,
    };
    let webhooks = cluster.pools.iter().filter_map(|pool| Some((pool.meta.clone(), webhook_of(pool)?)));
    webhooks.filter(is_due).collect()
}

fn note(env: &Env, pool: ObjectRef, asked: Asked) {
    let before = env.shared.cache.write().cluster.part_mut(&ANSWERS).insert(pool.clone(), asked.clone());
    if before != Some(asked) {
        env.inlet.reconsider(pool);
    }
}

async fn ask(env: &Env, pool: Arc<Meta>, driver: WebhookSpec) -> (ObjectRef, Asked) {
    let answer = match reserved_by(env, &driver).await {
        Ok(ports) => Answer::Reserves(ports),
        Err(HookError::Missing(_)) => Answer::NeverReserves,
        Err(error) => {
            tracing::debug!(pool = %pool.object, "cannot learn the driver's reserved ports: {error}");
            Answer::Unreachable
        }
    };
    (pool.object.clone(), Asked { pool_uid: pool.uid.clone(), driver, answer })
}

async fn reserved_by(env: &Env, driver: &WebhookSpec) -> Result<BTreeSet<u16>, HookError> {
    let credentials = credentials(env, driver).map_err(HookError::Other)?;
    let client = Client::new(&driver.url).map_err(HookError::Other)?;
    let reply = client.get("reservedPorts", &credentials, DEADLINE).await?;
    let listed = reply.get::<String>("ports").ok().and_then(|ports| ports.parse().ok());
    let PortSet(mut ports) = listed.ok_or_else(|| HookError::Other("ports is not a list of ports".into()))?;
    if let Ok(Some(host)) = reply.get::<Option<IpAddr>>("host") {
        ports.extend(host_ports(&env.shared.cache.read().cluster, host));
    }
    Ok(ports)
}

fn credentials(env: &Env, driver: &WebhookSpec) -> Result<Credentials, String> {
    let Some(name) = &driver.secret_name else { return Ok(Credentials::default()) };
    let cache = env.shared.cache.read();
    let secret = cache.cluster.secrets.named(&env.shared.settings.namespace, name).and_then(|secret| secret.get());
    Credentials::of(name, &secret.ok_or_else(|| format!("there is no Secret {name}"))?.0)
}

/// A host port is a NAT rule, which takes the traffic from whoever has bound the port.
fn host_ports(cluster: &Cluster, host: IpAddr) -> Vec<u16> {
    let is_host = |address: &str| address.parse() == Ok(host);
    let mut nodes = cluster.nodes.iter();
    let node = nodes.find(|node| node.get().is_some_and(|node| node.addresses.iter().any(|a| is_host(&a.address))));
    let Some(node) = node else { return Vec::new() };
    let pods = cluster.pods.iter().filter_map(|pod| pod.get());
    let pods = pods.filter(|pod| !pod.has_ended && pod.node.as_deref() == Some(node.meta.name()));
    // A pod on the node's own network binds its ports, so the driver sees those itself.
    pods.filter(|pod| !pod.is_on_host_network).flat_map(|pod| &pod.ports).filter_map(|port| port.host_port).collect()
}
