//! Whether every node's agent has applied a change. Old rules must not outlive their meaning, so a narrower list and a
//! closed port count only then.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use berth_actors::Call;
use berth_actors::model::SourceRanges;
use berth_actors::model::balancer::Op;
use futures::StreamExt;

use super::namespace::Namespace;
use super::port::Port;
use super::view::BalancerView;
use crate::edge::agent::contract::{APPLIED_ROUTE, Applied, digest};
use crate::support::host;

/// The balancer's other writes wait meanwhile.
const DEADLINE: Duration = Duration::from_secs(1);
const ASKED_AT_ONCE: usize = 64;

static CLIENT: LazyLock<Option<reqwest::Client>> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.no_proxy().tls_certs_only([]).timeout(DEADLINE).build().ok()
});

/// What each live node has applied, if its agent has said. It is empty unless a call waits for that.
#[derive(Default)]
pub struct Confirmations(BTreeMap<String, Option<Applied>>);

/// Whether an agent may have rules for the call's port that the call ends.
pub fn is_needed_for(view: &BalancerView, call: &Call) -> bool {
    let Some(listener) = call.op.listener().and_then(|key| view.balancer.listeners.get(key)) else { return false };
    let has_slices = |key| Port::of(key).is_some_and(|port| view.slices_of(port).next().is_some());
    view.spec.agent
        && match &call.op {
            Op::UpdateListener(key) => !listener.unconfirmed().is_empty() && has_slices(key),
            Op::DeleteListener(_) => listener.grant.serving.is_some(),
            _ => false,
        }
}

impl Confirmations {
    pub async fn gather(namespace: &Namespace, view: &BalancerView) -> Self {
        let asks = namespace.agents().0.into_iter().map(|(node, agent)| {
            let service = view.name.clone();
            async move { (node, ask(agent, &service).await) }
        });
        Self(futures::stream::iter(asks.collect::<Vec<_>>()).buffer_unordered(ASKED_AT_ONCE).collect().await)
    }

    /// The nodes where the port may lead anywhere, unless it does so under `ranges`.
    ///
    /// It adds the others to `confirmed`. They stay so, or no change would count while the agents are replaced in turn.
    pub fn behind(&self, port: Port, ranges: Option<&SourceRanges>, confirmed: &mut BTreeSet<String>) -> Vec<&str> {
        let (name, wanted) = (port.name(), ranges.map(digest));
        let has_applied = |applied: &Applied| applied.get(&name).is_none_or(|found| Some(found) == wanted.as_ref());
        let up_to_date = self.0.iter().filter(|(_, applied)| applied.as_ref().is_some_and(has_applied));
        confirmed.extend(up_to_date.map(|(node, _)| node.clone()));
        self.0.keys().filter(|node| !confirmed.contains(*node)).map(String::as_str).collect()
    }
}

async fn ask(agent: Option<SocketAddr>, service: &str) -> Option<Applied> {
    let request = CLIENT.as_ref()?.get(format!("http://{}{APPLIED_ROUTE}/{service}", agent?));
    let reply = async { host().send(request).await.ok()?.error_for_status().ok()?.json().await.ok() };
    tokio::time::timeout(DEADLINE, reply).await.ok()?
}
