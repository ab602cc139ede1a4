//! How a pool speaks to a webhook: balancers and listeners are both "load balancers" to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_actors::model::balancer::{Answer, Grant, Inventory, Listed, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, ListenerKey, Route, Safeguards, Settings, Target};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::backends;
use super::redaction::redacted;
use crate::api::WebhookSpec;
use crate::capabilities::Reference;
use crate::capabilities::webhook::timeout;
use crate::drivers::{DriverContext, taking_back};
use crate::hooks::request::{Request, map};
use crate::hooks::{Client, Credentials, HookError, Reply};

const DESCRIPTION_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct PoolDriver {
    client: Arc<Client>,
    secret: Option<String>,
    timeout: Duration,
    context: Arc<dyn DriverContext>,
    /// Until then, polls list a balancer without asking again whether the driver wants that.
    lists_until: Arc<Mutex<Option<Instant>>>,
    /// What the driver last said of itself. Until it has, it is asked for each address.
    has_plain_addresses: Arc<AtomicBool>,
}

impl Driver for PoolDriver {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing::default()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let driver = self.clone();
        Box::pin(async move { driver.perform(&call).await.map_or_else(|outcome| outcome, Outcome::Done) })
    }

    fn vet(&self, call: Call) -> BoxFuture<'static, Result<(), Outcome>> {
        let driver = self.clone();
        Box::pin(async move {
            let Some(key) = call.op.listener() else { return Ok(()) };
            let enforced = driver.enforced(key).await?;
            call.refuse_all_but(&enforced.iter().map(String::as_str).collect::<Vec<_>>(), |settings| {
                format!("the driver does not say that it enforces {settings} for {}", key.protocol)
            })
        })
    }

    fn known_address(&self, _: &Spec, target: &Target) -> Option<String> {
        if !self.has_plain_addresses.load(Ordering::Relaxed) {
            return None;
        }
        target.socket().map(|socket| socket.to_string())
    }

    fn poll(&self, balancer: Arc<Balancer>) -> Option<BoxFuture<'static, Outcome>> {
        let driver = self.clone();
        Some(Box::pin(async move {
            driver.list_unless_durable(balancer).await.map_or_else(|outcome| outcome, Outcome::Done)
        }))
    }
}

impl PoolDriver {
    pub fn new(spec: &WebhookSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let client = Arc::new(Client::new(&spec.url)?.paced(spec.calls_per_second));
        Ok(Self {
            client,
            secret: spec.secret_name.clone(),
            timeout: timeout(spec)?,
            context,
            lists_until: Arc::default(),
            has_plain_addresses: Arc::default(),
        })
    }

    async fn try_call(&self, request: Request) -> Result<Reply, HookError> {
        self.client.take_turn(false, self.context.wait_for_lease()).await;
        self.send(request).await
    }

    async fn send(&self, mut request: Request) -> Result<Reply, HookError> {
        let credentials = self.secret.as_ref().map(|name| Credentials::of(name, &*self.context.secret(name)?));
        let credentials = credentials.transpose().map_err(HookError::Other)?.unwrap_or_default();
        request.fields.insert("owner".into(), self.context.cluster_id().into());
        self.client.send(request.hook, &request, &credentials, self.timeout).await
    }

    async fn call(&self, request: Request) -> Result<Reply, Outcome> {
        self.try_call(request).await?.succeeded(None)
    }

    /// `None` if the driver lacks the hook.
    async fn call_optional(&self, hook: &'static str, fields: Value) -> Result<Option<Reply>, Outcome> {
        match self.try_call(Request::new(hook, fields)).await {
            Err(HookError::Missing(_)) => Ok(None),
            reply => reply?.succeeded(None).map(Some),
        }
    }

    async fn describe(&self) -> Result<Option<Reply>, Outcome> {
        let described = self.call_optional("describeDriver", json!({})).await?;
        let is_plain = described.as_ref().is_some_and(|reply| reply.get("plainAddresses").unwrap_or(false));
        self.has_plain_addresses.store(is_plain, Ordering::Relaxed);
        Ok(described)
    }

    /// Whether the driver answers at all. It changes nothing.
    pub async fn probe(&self) -> Outcome {
        self.describe().await.err().unwrap_or(Outcome::Done(Answer::default()))
    }

    /// A `durable` driver cannot forget, and each listing would cost it a request to its cloud.
    async fn list_unless_durable(&self, balancer: Arc<Balancer>) -> Result<Answer, Outcome> {
        if self.lists_until.lock().is_none_or(|until| until < Instant::now()) {
            let described = self.describe().await;
            if matches!(&described, Ok(Some(reply)) if reply.get("durable").unwrap_or(false)) {
                return Ok(Answer::default());
            }
            *self.lists_until.lock() = Some(Instant::now() + DESCRIPTION_LIFETIME);
            described?;
        }
        self.perform(&Call { op: Op::TakeInventory, balancer, attempt: 1 }).await
    }

    async fn perform(&self, call: &Call) -> Result<Answer, Outcome> {
        let balancer = &call.balancer;
        let id = balancer.record_id().unwrap_or_default();
        match (&call.op, call.grant(), balancer.handle.as_deref()) {
            // The id of its creation is its mark, and only a repeat of that tells what the driver has under it.
            (Op::CreateBalancer, ..) if balancer.is_being_taken_back() => {
                let handle = self.create(id, parameters(&balancer.spec), &Attributes::new()).await?;
                taking_back::check(&*self.context, balancer, Some(&handle))?;
                Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() })
            }
            (Op::CreateBalancer, ..) => {
                let handle = self.create_balancer(balancer).await?.map_err(Outcome::failed)?;
                Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() })
            }
            (Op::DeleteBalancer, _, Some(handle)) => self.delete(id, handle).await,
            (Op::DeleteBalancer, _, None) => match self.create_balancer(balancer).await? {
                Ok(handle) => self.delete(id, &handle).await,
                // It never had a balancer of its own, and must not delete another's.
                Err(_) => Ok(Answer::default()),
            },
            (Op::TakeInventory, _, Some(handle)) => {
                let inventory = self.list(handle, balancer.address.as_deref()).await?.map(|listing| listing.inventory);
                Ok(Answer { inventory, ..Answer::default() })
            }
            (Op::CreateListener(key), Some(grant), Some(handle)) => {
                let (settings, unenforced) = self.settings(key, grant).await?;
                let handle = self.create(&grant.id, listener_spec(handle, key), &settings).await?;
                Ok(Answer { handle, unenforced, ..Answer::default() })
            }
            (Op::UpdateListener(key), Some(grant), _) => {
                let (settings, unenforced) = self.settings(key, grant).await?;
                let fields = json!({"lbInfo": grant.handle, "attributes": map(&settings)});
                self.call(Request::retried("ensureLoadBalancer", &grant.id, fields)).await?;
                Ok(Answer { unenforced, ..Answer::default() })
            }
            (Op::DeleteListener(key), Some(grant), Some(handle)) => self.delete_listener(handle, key, grant).await,
            (op, Some(grant), _) if op.backend().is_some() => self.call_about_backend(call, grant).await,
            (op, ..) => Err(Outcome::failed(format!("a pool's webhook has no part in {op}"))),
        }
    }

    async fn call_about_backend(&self, call: &Call, grant: &Grant) -> Result<Answer, Outcome> {
        let mut request = backends::request(call, &grant.desired.settings.to_attributes(), &*self.context).await?;
        if let Some(Some(backend)) = &mut request.pod_backend {
            backend.pod = redacted(&backend.pod).map_err(Outcome::failed)?;
        }
        self.client.take_turn(call.is_urgent(), self.context.wait_for_lease()).await;
        if self.has_left_meanwhile(call) {
            return Err(Outcome::Running { message: "it left while the call was queued".into(), retry_after: None });
        }
        let reply = self.send(request).await?.succeeded(None)?;
        backends::answer(&call.op, &reply)
    }

    /// A registration can wait long for its turn, and its pod's IP may be a stranger's by then.
    fn has_left_meanwhile(&self, call: &Call) -> bool {
        let Op::Register(key, backend) = &call.op else { return false };
        let now = self.context.balancer(&call.balancer.name);
        now.is_some_and(|now| now.backends(key.as_ref()).is_some_and(|backends| backends.leaving.contains_key(backend)))
    }

    /// A driver that has lost its state gives out balancers again that Berth already has. Each of
    /// those is refilled for its owner, and the creation is repeated under the next id. The inner
    /// error says that the driver has no other to give.
    async fn create_balancer(&self, balancer: &Balancer) -> Result<Result<Attributes, String>, Outcome> {
        let first_id = balancer.record_id().unwrap_or_default();
        let mut id = first_id.to_owned();
        let mut owners = BTreeSet::new();
        loop {
            let handle = self.create(&id, parameters(&balancer.spec), &Attributes::new()).await?;
            let identity = Reference::identify(&balancer.spec.driver, &handle);
            let is_owner = |other: &Arc<Balancer>| {
                other.name != balancer.name && identity.is_some() && Reference::identify_recorded(other) == identity
            };
            let Some(owner) = self.context.balancers().into_iter().find(is_owner) else { return Ok(Ok(handle)) };
            if owner.spec.retire.is_some() {
                let message = format!("the driver answered with {}, which is still being removed", owner.name);
                return Err(Outcome::Running { message, retry_after: None });
            }
            if !owners.insert(owner.name.clone()) {
                return Ok(Err(format!("the driver answered with a balancer that is already {}", owner.name)));
            }
            tracing::warn!(balancer = %owner.name, "the driver gave out a balancer again; checking what it still holds");
            self.context.list_again(&owner.name);
            id = format!("{first_id}-{}", owners.len() + 1);
        }
    }

    async fn create(&self, id: &str, spec: Attributes, attributes: &Attributes) -> Result<Attributes, Outcome> {
        let fields = json!({"lbSpec": spec, "attributes": map(attributes)});
        let info = self.call(Request::retried("createLoadBalancer", id, fields)).await?.map("lbInfo")?;
        Ok(if info.is_empty() { spec } else { info })
    }

    async fn delete(&self, id: &str, info: &Attributes) -> Result<Answer, Outcome> {
        let fields = json!({"lbInfo": info, "attributes": null});
        self.call(Request::retried("deleteLoadBalancer", id, fields)).await?;
        Ok(Answer::default())
    }

    /// The protocol's only way to learn what an unanswered creation made is to repeat it.
    async fn delete_unanswered(&self, id: &str, spec: Attributes) -> Result<Answer, Outcome> {
        self.delete(id, &self.create(id, spec, &Attributes::new()).await?).await
    }

    async fn delete_listener(
        &self,
        balancer: &Attributes,
        key: &ListenerKey,
        grant: &Grant,
    ) -> Result<Answer, Outcome> {
        if let Some(handle) = &grant.handle {
            return self.delete(&grant.id, handle).await;
        }
        if let Some(Listing { inventory, mut handles }) = self.list(balancer, None).await? {
            let listed = inventory.listeners.get(key);
            match (listed.and_then(|listed| listed.id.as_ref()), handles.remove(key)) {
                (Some(id), Some(handle)) if *id == grant.id => return self.delete(&grant.id, &handle).await,
                // The driver lists without ids, so only the creation can tell whose it is.
                (None, Some(_)) => {}
                _ => return Ok(Answer::default()),
            }
        }
        let unenforced = self.unenforced(key, &grant.desired.settings).await?;
        let is_refused = Safeguards::of(&grant.desired.settings).names().iter().any(|name| unenforced.contains(name));
        let was_never_sent = is_refused && !grant.outdated;
        if was_never_sent {
            Ok(Answer::default())
        } else {
            self.delete_unanswered(&grant.id, listener_spec(balancer, key)).await
        }
    }

    /// A listener's settings, and those of them that the driver does not enforce.
    async fn settings(&self, key: &ListenerKey, grant: &Grant) -> Result<(Attributes, Vec<String>), Outcome> {
        let settings = self.context.listener_settings(grant).map_err(Outcome::failed)?;
        Ok((settings, self.unenforced(key, &grant.desired.settings).await?))
    }

    /// The names of the settings that the driver enforces for such a listener.
    async fn enforced(&self, key: &ListenerKey) -> Result<Vec<String>, Outcome> {
        let described = self.describe().await?.unwrap_or_default();
        Reply::of(described.get("settings")?).get(&key.protocol.to_string())
    }

    async fn unenforced(&self, key: &ListenerKey, settings: &Settings) -> Result<Vec<String>, Outcome> {
        let attributes = settings.to_attributes();
        if attributes.is_empty() {
            return Ok(Vec::new());
        }
        let enforced = self.enforced(key).await?;
        let is_idle = |name: &str| name == Settings::SOURCE_RANGES && settings.source_ranges.admit_everyone();
        Ok(attributes.into_keys().filter(|name| !enforced.contains(name) && !is_idle(name)).collect())
    }

    /// `None` if the driver cannot list.
    async fn list(&self, balancer: &Attributes, published: Option<&str>) -> Result<Option<Listing>, Outcome> {
        let Some(reply) =
            self.call_optional("listLoadBalancer", json!({"lbInfo": balancer, "address": published})).await?
        else {
            return Ok(None);
        };
        // A server that answers Succ to any path must not make every listener look lost.
        let Some(listeners) = reply.get::<Option<Vec<Map<String, Value>>>>("listeners")? else { return Ok(None) };
        let mut inventory = Inventory { address: reply.address("address")?, ..Inventory::default() };
        let mut handles = BTreeMap::new();
        for listed in listeners.into_iter().map(Reply::of) {
            let Some(key) = listed_key(&listed)? else { continue };
            let marked = listed.get::<String>("owner")? == self.context.cluster_id();
            let handle = listed.map("lbInfo")?;
            if !handle.is_empty() {
                handles.insert(key.clone(), handle);
            }
            let id = listed.address("recordID")?.map(|record| created_id(&record).to_owned());
            inventory.listeners.insert(key, Listed { id, marked, backends: listed.get("backends")? });
        }
        Ok(Some(Listing { inventory, handles }))
    }
}

/// What a balancer holds.
struct Listing {
    inventory: Inventory,
    /// Of those listeners that the driver gives them for.
    handles: BTreeMap<ListenerKey, Attributes>,
}

/// `None` for a protocol that Berth does not know.
fn listed_key(listed: &Reply) -> Result<Option<ListenerKey>, Outcome> {
    let Ok(protocol) = listed.get::<String>("protocol")?.parse() else { return Ok(None) };
    let host = listed.address("domain")?;
    let path = listed.address("url")?;
    let route = host.zip(path).map(|(host, path)| Arc::new(Route { host, path }));
    Ok(Some(ListenerKey { port: listed.get("port")?, protocol, route }))
}

/// The id inside a creation's `recordID`.
fn created_id(record: &str) -> &str {
    record.strip_prefix("createLoadBalancer(").and_then(|id| id.strip_suffix(')')).unwrap_or(record)
}

/// An `lbSpec` holds only strings, so any other value goes as its JSON text.
fn parameters(spec: &Spec) -> Attributes {
    let fields: Map<String, Value> = serde_json::from_str(&spec.parameters).unwrap_or_default();
    fields
        .into_iter()
        .map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect()
}

fn listener_spec(balancer: &Attributes, key: &ListenerKey) -> Attributes {
    let route = key.route.iter().flat_map(|route| [("domain", route.host.clone()), ("url", route.path.clone())]);
    let own = [("listenerPort", key.port.to_string()), ("listenerProtocol", key.protocol.to_string())]
        .into_iter()
        .chain(route);
    balancer.clone().into_iter().chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
}
