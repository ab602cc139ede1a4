//! An ending in which a new tenant's writes are refused for as long as it takes that to show.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::checks::{self, Waiter};
use crate::outside::Observation;
use crate::outside::provider::Provider;
use crate::script::objects::{APP_PORT, POOLS, SERVICE_POOL, pod_of, pool_with};
use crate::script::{Action, MachineFault, Refusal, Role};
use crate::stage::Stage;
use crate::support::manifests::{With, service};
use crate::support::*;

const POOL: &str = "south";
const TENANT: &str = "slow";
/// A write counts as hanging after 30 s, and may have had to wait for another.
const TIME_TO_SHOW: Duration = Duration::from_secs(75);
const TIME_FOR_A_NEIGHBOUR: Duration = Duration::from_secs(2);
/// The longest pause before a refused write is tried again, and some more.
const TIME_TO_RECOVER: Duration = Duration::from_secs(90);
const LOOKS: u32 = 15;

pub async fn play<S: Stage>(stage: &mut S, provider: &mut Provider, refusal: Refusal) -> Result<()> {
    let Refusal { path, hangs, has_service_driver, services } = refusal;
    let fault = if hangs { MachineFault::HangingWrites(path) } else { MachineFault::RefusedWrites(path) };
    if !(stage.strike_machine(Role::Leader, fault) && stage.strike_machine(Role::Standby, fault)) {
        return Ok(());
    }
    let like = if has_service_driver { SERVICE_POOL } else { POOLS[0] };
    let pool = json!({"metadata": {"name": POOL}, "spec": {"existing": null}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TENANT}});
    for object in [pool_with(like, false, 20).with(pool), namespace] {
        Action::Apply(object).perform(stage.objects(), &stage.driver_url()).await?;
    }
    let mut waiters = Vec::new();
    for index in 0..services {
        waiters.push(join(stage, TENANT, &format!("tenant{index}"), index).await?);
    }

    let words = if hangs { "no answer" } else { berth_rig::REFUSAL };
    until(stage, provider, TIME_TO_SHOW, async |now| {
        for waiter in &waiters {
            checks::refusal_shows(now, waiter, refusal, words, &why(stage, waiter).await?)?;
        }
        Ok(())
    })
    .await?;

    if path.contains(TENANT) {
        let neighbour = join(stage, "default", "neighbour", services).await?;
        until(stage, provider, TIME_FOR_A_NEIGHBOUR, async |now| checks::is_served(now, &neighbour)).await?;
    }

    stage.heal().await?;
    until(stage, provider, TIME_TO_RECOVER, async |now| {
        for waiter in &waiters {
            checks::refusal_has_ended(now, waiter, &why(stage, waiter).await?)?;
        }
        Ok(())
    })
    .await
}

/// Adds a Service with one ready pod.
async fn join(stage: &impl Stage, namespace: &'static str, name: &str, index: usize) -> Result<Waiter> {
    let (path, ip) = (format!("{namespace}/{name}"), format!("198.18.9.{}", index + 1));
    stage.objects().apply([pod_of(&path, name), service(&path, POOL, &[&APP_PORT.to_string()])]).await?;
    let status = json!({"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]});
    stage.objects().patch("pods", &format!("{path}/status"), json!({"status": status})).await?;
    Ok(Waiter { namespace, name: name.into(), backend: format!("{ip}:{APP_PORT}") })
}

async fn why(stage: &impl Stage, Waiter { namespace, name, .. }: &Waiter) -> Result<Value> {
    stage.ask(Role::Leader, &format!("why?object=service/{namespace}/{name}")).await
}

async fn until(
    stage: &impl Stage,
    provider: &mut Provider,
    patience: Duration,
    check: impl AsyncFn(&Observation) -> Result<()>,
) -> Result<()> {
    let deadline = Instant::now() + patience;
    loop {
        provider.act(stage.objects(), &stage.list("services").await?).await?;
        sleep(patience / LOOKS).await;
        match check(&stage.observe_without_berth().await?).await {
            Err(_) if Instant::now() < deadline => {}
            outcome => return outcome.with_context(|| format!("after {patience:?}")),
        }
    }
}
