//! Serves the new contents of a file in `--certificate-dir`. Nobody calls the driver when one is renewed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use tokio::time::sleep;
use tracing::warn;

use super::job::EngineHandle;
use super::state::{Change, Listener, ListenerRef};
use super::tls::Tls;

const INTERVAL: Duration = Duration::from_secs(5);

/// A file that cannot be used leaves its listeners as they are, and is logged once.
pub async fn follow(engine: EngineHandle, directory: Option<&Path>) -> Infallible {
    let mut logged = BTreeSet::new();
    loop {
        sleep(INTERVAL).await;
        let failures = renew_all(&engine, directory).await;
        for failure in failures.difference(&logged) {
            warn!("{failure}");
        }
        logged = failures;
    }
}

/// Returns what failed.
async fn renew_all(engine: &EngineHandle, directory: Option<&Path>) -> BTreeSet<String> {
    let state = engine.state();
    // Many rules share their files, and a key takes time to check.
    let mut rules_by_tls = BTreeMap::<&Tls, Vec<&Listener>>::new();
    for rule in &state.listeners {
        if let Some(tls) = &rule.settings.tls {
            rules_by_tls.entry(tls).or_default().push(rule);
        }
    }
    let outcomes = join_all(rules_by_tls.iter().map(|(old, rules)| renew(engine, old, rules, directory))).await;
    let failed =
        rules_by_tls.values().zip(outcomes).filter_map(|(rules, outcome)| Some((rules.first()?, outcome.err()?)));
    failed.map(|(rule, error)| format!("{} keeps the certificates that it has: {error:#}", rule.place)).collect()
}

async fn renew(engine: &EngineHandle, old: &Tls, rules: &[&Listener], directory: Option<&Path>) -> Result<()> {
    let new = old.read_again(directory)?;
    if new == *old {
        return Ok(());
    }
    let submit = |rule: &&Listener| {
        let listener =
            ListenerRef { tenant: rule.creation.tenant.clone(), place: rule.place.clone(), id: Some(rule.id.clone()) };
        engine.submit(Change::Renew { listener, old: old.clone(), new: new.clone() }, false)
    };
    join_all(rules.iter().map(submit)).await.into_iter().try_for_each(|outcome| outcome.map(drop))
}
