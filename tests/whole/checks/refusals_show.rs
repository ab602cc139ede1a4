//! A Service that a refusal keeps from working says so, with the server's words, and no longer than that lasts.

use crate::outside::*;
use crate::script::Refusal;
use crate::support::*;

/// A Service with one ready pod.
pub struct Waiter {
    pub namespace: &'static str,
    pub name: String,
    pub backend: String,
}

impl Waiter {
    fn claim<'a>(&self, now: &'a Observation) -> Option<&'a Value> {
        named(&now.claims, &format!("service-{}", self.name))
    }
}

pub fn check_shown(now: &Observation, waiter: &Waiter, refusal: Refusal, words: &str, why: &Value) -> Result<()> {
    let Err(lack) = is_served(now, waiter) else { return Ok(()) };
    ensure!(why["waits"].to_string().contains(words), "{lack}, and `why` says {}", why["waits"]);
    let path_of_claims = format!("/namespaces/{}/portclaims", waiter.namespace);
    if !path_of_claims.contains(refusal.path) {
        let conditions = waiter.claim(now).map_or(&Value::Null, |claim| &claim["status"]["conditions"]);
        ensure!(conditions.to_string().contains(words), "{lack}, and its claim says {conditions}");
    }
    Ok(())
}

pub fn check_ended(now: &Observation, waiter: &Waiter, why: &Value) -> Result<()> {
    is_served(now, waiter)?;
    let conditions = waiter.claim(now).into_iter().flat_map(|claim| items(&claim["status"]["conditions"]));
    let mut said = conditions.filter(|condition| condition["status"] == "False").chain(items(&why["waits"]));
    said.next().map_or(Ok(()), |problem| anyhow::bail!("{} works, and still says {problem}", waiter.name))
}

/// Whether it is told its port, and that leads to its pod.
pub fn is_served(now: &Observation, waiter: &Waiter) -> Result<()> {
    let name = &waiter.name;
    let claim = waiter.claim(now).filter(|claim| is_ready(claim));
    let endpoint = &claim.with_context(|| format!("{name} has no claim that is Ready"))?["status"]["endpoints"][0];
    let socket = Socket::new(&endpoint["address"], &endpoint["externalPort"], &endpoint["protocol"]);
    let backends = now.balancers.listeners.get(&socket).map(|listener| &listener.backends);
    ensure!(backends.is_some_and(|all| all.contains(&waiter.backend)), "{socket} of {name} leads to {backends:?}");
    let is_told = |service: &Value| service["metadata"]["annotations"]["berth.dev/endpoints"].is_string();
    Ok(ensure!(named(&now.services, name).is_some_and(is_told), "{name} is not told its endpoints"))
}
