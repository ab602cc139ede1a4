//! The ports that a webhook driver says that it cannot serve.
//!
//! A driver gets into the log only once it has answered, and its pool takes no claim until then. So
//! the log's reserved ports are always those of the log's driver, and hold while that is out of reach.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::DesiredPool;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{self, ObjectRef, PortRules};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, interval};

use super::node;
use crate::api::{DRIVER_FAILING, DriverSpec, Problem, WebhookSpec};
use crate::capabilities::{Reference, webhook};
use crate::cluster::{Cluster, Meta, Object, POOLS, Part, Pool};
use crate::hooks::{Client, Credentials, HookError};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::{Env, PENDING, Task};
use crate::support::PortSet;

const INTERVAL: Duration = Duration::from_secs(15);
/// While a pool waits for the answer.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

static ANSWERS: Part<HashMap<ObjectRef, Asked>> = Part::new(&POOLS, HashMap::new);

struct Asked {
    /// A new pool of the same name must not start from an old answer.
    pool_uid: Arc<str>,
    driver: WebhookSpec,
    /// The error says why there is none.
    answer: Result<Reserved, String>,
    next: Instant,
}

/// It is empty for a driver that does not know the question.
#[derive(Default, PartialEq)]
struct Reserved {
    ports: BTreeSet<u16>,
    /// The machine that the driver runs on.
    host: Option<IpAddr>,
}

fn asked<'a>(answers: &'a HashMap<ObjectRef, Asked>, pool: &Meta, driver: &WebhookSpec) -> Option<&'a Asked> {
    answers.get(&pool.object).filter(|asked| asked.pool_uid == pool.uid && asked.driver == *driver)
}

pub(super) fn desired(reader: &Reader, pool: &Meta, driver: &WebhookSpec, mut spec: PoolSpec) -> DesiredPool {
    let answer = asked(reader.part(&ANSWERS), pool, driver).and_then(|asked| asked.answer.as_ref().ok());
    // A dry run asks no driver.
    let is_dry_run = reader.settings.is_dry_run();
    let reserved = match (answer, reader.recorded_pool(pool.name())) {
        (Some(Reserved { ports, host }), _) => {
            let host_ports = host.iter().flat_map(|host| node::hidden_from_webhook(reader, *host));
            ports.iter().copied().chain(host_ports).collect()
        }
        (None, Some(recorded)) if is_driver_of(&recorded, driver) || is_dry_run => {
            reserved_in(&recorded.spec.rules, &spec.rules)
        }
        // Its balancers stay with the old driver, and take the pool's other edits meanwhile.
        (None, Some(recorded)) if !recorded.balancers.is_empty() => {
            spec.driver.clone_from(&recorded.spec.driver);
            reserved_in(&recorded.spec.rules, &spec.rules)
        }
        (None, None) if is_dry_run => BTreeSet::new(),
        (None, _) => return DesiredPool::Frozen,
    };
    // Even none are recorded, or the blocked ports could later pass for the driver's.
    spec.rules.reserved = (!reserved.is_empty() || !spec.rules.blocked.is_empty()).then_some(reserved);
    DesiredPool::Spec(Arc::new(spec))
}

/// Fails while the pool must grant nothing, since its driver has never said which ports it cannot serve.
pub fn check_answered(reader: &Reader, pool: &Object<Pool>) -> Result<(), Problem> {
    let Some(driver) = webhook_of(pool) else { return Ok(()) };
    let answer = asked(reader.part(&ANSWERS), &pool.meta, driver).map(|asked| &asked.answer);
    if answer.is_some_and(Result::is_ok) || reader.settings.is_dry_run() {
        return Ok(());
    }
    let name = pool.meta.name();
    let waits = || format!("pool {name} grants no port until its driver has said which ones are reserved");
    match (answer, reader.recorded_pool(name)) {
        (_, Some(recorded)) if is_driver_of(&recorded, driver) => Ok(()),
        (Some(Err(cause)), _) => Err(Problem::new(DRIVER_FAILING, format!("{}: {cause}", waits()))),
        (_, Some(_)) => Err(Problem::new(PENDING, waits())),
        // Claims wait by themselves for a pool that is not in the log.
        (_, None) => Ok(()),
    }
}

/// Another Secret or timeout does not make it another driver.
fn is_driver_of(recorded: &model::Pool, driver: &WebhookSpec) -> bool {
    let Ok(Reference::Pool { driver: known, .. }) = Reference::parse(&recorded.spec.driver) else { return false };
    matches!(&*known, DriverSpec::Webhook(known) if known.url == driver.url)
}

/// Format 1 kept the driver's ports among the blocked ones.
fn reserved_in(recorded: &PortRules, desired: &PortRules) -> BTreeSet<u16> {
    recorded.reserved.clone().unwrap_or_else(|| &recorded.blocked - &desired.blocked)
}

/// Asks each pool's driver when the pool appears or names another, and then regularly.
pub async fn follow(env: Arc<Env>) {
    let mut changes = env.shared.versions.subscribe();
    let mut ticks = interval(RETRY_INTERVAL);
    let mut questions = FuturesUnordered::new();
    let mut waiting = BTreeSet::new();
    loop {
        tokio::select! {
            _ = ticks.tick() => forget_deleted(&mut env.shared.cache.write().cluster),
            Ok(()) = changes.changed() => {}
            Some((pool, driver, answer)) = questions.next() => {
                let pool: Arc<Meta> = pool;
                waiting.remove(&pool.object);
                note(&env, &pool, driver, answer);
            }
        }
        let due = due(&env.shared.cache.read().cluster);
        for (pool, driver) in due {
            if waiting.insert(pool.object.clone()) {
                let env = &env;
                questions.push(async move {
                    let answer = ask(env, &driver).await.map_err(|error| error.to_string());
                    (pool, driver, answer)
                });
            }
        }
    }
}

fn webhook_of(pool: &Object<Pool>) -> Option<&WebhookSpec> {
    match pool.get()?.spec.driver.get() {
        Ok(DriverSpec::Webhook(driver)) => Some(driver),
        _ => None,
    }
}

fn forget_deleted(cluster: &mut Cluster) {
    let pools: BTreeSet<_> = cluster.pools.iter().map(|pool| pool.meta.object.clone()).collect();
    cluster.part_mut(&ANSWERS).retain(|pool, _| pools.contains(pool));
}

fn due(cluster: &Cluster) -> Vec<(Arc<Meta>, WebhookSpec)> {
    let mut due = Vec::new();
    for pool in cluster.pools.iter() {
        let Some(driver) = webhook_of(pool) else { continue };
        if asked(cluster.part(&ANSWERS), &pool.meta, driver).is_none_or(|asked| asked.next <= Instant::now()) {
            due.push((pool.meta.clone(), driver.clone()));
        }
    }
    due
}

fn note(env: &Env, pool: &Meta, driver: WebhookSpec, answer: Result<Reserved, String>) {
    let is_awaited = env.shared.view.pool(pool.name()).is_none_or(|recorded| !is_driver_of(&recorded, &driver));
    let pause = if is_awaited && answer.is_err() { RETRY_INTERVAL } else { INTERVAL };
    let mut cache = env.shared.cache.write();
    let answers = cache.cluster.part_mut(&ANSWERS);
    let is_news = asked(answers, pool, &driver).is_none_or(|before| before.answer != answer);
    let next = Instant::now() + pause;
    answers.insert(pool.object.clone(), Asked { pool_uid: pool.uid.clone(), driver, answer, next });
    drop(cache);
    if is_news && is_awaited {
        env.inlet.reconsider_with_readers(pool.object.clone());
        env.queue.add(Task::Pool, &pool.object);
    } else if is_news {
        env.inlet.reconsider(pool.object.clone());
    }
}

async fn ask(env: &Env, driver: &WebhookSpec) -> Result<Reserved, HookError> {
    let credentials = credentials(env, driver)?;
    let reply = match Client::new(&driver.url)?.get("reservedPorts", &credentials, webhook::timeout(driver)?).await {
        Err(HookError::Missing(_)) => return Ok(Reserved::default()),
        reply => reply?,
    };
    let listed = reply.get::<String>("ports").ok().and_then(|ports| ports.parse().ok());
    let PortSet(ports) = listed.ok_or_else(|| "reservedPorts: the reply's ports is not a list of ports".to_owned())?;
    Ok(Reserved { ports, host: reply.get("host").unwrap_or_default() })
}

fn credentials(env: &Env, driver: &WebhookSpec) -> Result<Credentials, String> {
    let Some(name) = &driver.secret_name else { return Ok(Credentials::default()) };
    let namespace = &env.shared.settings.namespace;
    let cache = env.shared.cache.read();
    let secret = cache.cluster.secrets.named(namespace, name).and_then(|secret| secret.get());
    Credentials::of(name, &secret.ok_or_else(|| format!("there is no Secret {namespace}/{name}"))?.0)
}
