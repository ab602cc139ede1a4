//! Calls to the servers of `LoadBalancerDriver` objects. The caller minds the fence.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use dashmap::DashMap;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::objects::Endpoint;
use super::resolver::Resolver;
use crate::hooks::request::Request;
use crate::hooks::{Client, HookError, Reply};

/// Each driver's client, with the URL that it was made for, so that connections are kept.
#[derive(Default)]
pub struct Clients(DashMap<ObjectRef, (String, Arc<Client>)>);

/// One call, for the metrics.
pub struct CallReport<'a> {
    pub driver: &'a ObjectRef,
    pub hook: &'static str,
    pub result: CallResult,
    pub took: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallResult {
    Accepted,
    Refused,
    NoUsableAnswer,
}

impl Clients {
    /// Calls a hook that does work, and answers with a `status`.
    pub async fn perform(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        count: impl FnOnce(&CallReport),
    ) -> Result<Reply, HookError> {
        let is_refusal = |reply: &Reply| reply.get::<String>("status").is_ok_and(|status| status == "Fail");
        self.call(endpoint, request.hook, request, is_refusal, count).await
    }

    /// Calls a hook that only gives its opinion, and answers with `succ`.
    pub async fn consult(
        &self,
        endpoint: &Endpoint,
        hook: &'static str,
        question: &Value,
        count: impl FnOnce(&CallReport),
    ) -> Result<Reply, HookError> {
        let is_refusal = |reply: &Reply| reply.get("succ") != Ok(true);
        self.call(endpoint, hook, question, is_refusal, count).await
    }

    /// Closes the connections of a driver that is gone.
    pub fn forget(&self, driver: &ObjectRef) {
        self.0.remove(driver);
    }

    async fn call(
        &self,
        endpoint: &Endpoint,
        hook: &'static str,
        body: &impl Serialize,
        is_refusal: fn(&Reply) -> bool,
        count: impl FnOnce(&CallReport),
    ) -> Result<Reply, HookError> {
        let client = self.client(endpoint)?;
        let started = Instant::now();
        let reply = client.call(hook, body, &endpoint.credentials, endpoint.timeout(hook)).await;
        let result = match &reply {
            Ok(reply) if is_refusal(reply) => CallResult::Refused,
            Ok(_) => CallResult::Accepted,
            Err(_) => CallResult::NoUsableAnswer,
        };
        count(&CallReport { driver: &endpoint.driver, hook, result, took: started.elapsed() });
        reply
    }

    fn client(&self, endpoint: &Endpoint) -> Result<Arc<Client>, String> {
        let known = self.0.get(&endpoint.driver).map(|known| known.clone());
        if let Some((url, client)) = known
            && url == endpoint.url
        {
            return Ok(client);
        }
        let resolver = Resolver { reach: endpoint.reach.clone() };
        let client = Arc::new(Client::new(&endpoint.url)?.resolving_with(Some(Arc::new(resolver))));
        self.0.insert(endpoint.driver.clone(), (endpoint.url.clone(), client.clone()));
        Ok(client)
    }
}
