//! Turns each hook's request into calls on the shared CLB client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::{ListenerKey, Protocol};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::Args;
use super::spec::{self, CREATION, field};
use crate::api::BackendMode;
use crate::drivers::cloud_common::{Error, Marks, Result};
use crate::drivers::tencent::{
    Backend, Change, Clb, Lookup, NewTarget, Owner, Place, Queues, RecordId, Settings, weight,
};
use crate::hooks::server::{Driver, ListedListener, Listing, Map, Outcome, Ownership, Request, Unfinished};

/// Within LBCF's default timeout of 10 seconds. Slower work goes on, and is answered with `Running`.
const ANSWER_DEADLINE: Duration = Duration::from_secs(8);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Hooks {
    clb: Arc<Clb>,
    queues: Arc<Queues>,
    backend_mode: Option<BackendMode>,
    adopt_listeners: bool,
    answers: Family<[(&'static str, &'static str); 1], Counter>,
    registry: Registry,
}

/// The caller and its `owner` stand in for a cluster.
fn tenant(request: &Request) -> String {
    format!("{:.32}", hex::encode(Sha256::digest(format!("{:?}", [&request.caller, &request.owner]))))
}

fn marks(request: &Request, record: RecordId) -> Marks {
    Marks { cluster: tenant(request), pool: "webhook".into(), id: record.0 }
}

impl Hooks {
    pub fn new(clb: Clb, args: &Args) -> Self {
        let answers = Family::default();
        let mut registry = Registry::with_prefix("berth_tencent");
        registry.register("answers", "Hook calls that needed the cloud, by status", answers.clone());
        let Args { backend_mode, adopt_listeners, .. } = *args;
        let clb = Arc::new(clb);
        let queues = Arc::new(Queues::new(clb.clone()));
        Self { clb, queues, backend_mode, adopt_listeners, answers, registry }
    }

    /// Runs `work` to its end, even if the caller hangs up, so that no order goes unnoted.
    async fn finish<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Outcome<T> {
        let outcome = match timeout(ANSWER_DEADLINE, tokio::spawn(work)).await {
            Ok(Ok(result)) => result.map_err(Unfinished::from),
            Ok(Err(_)) => Err(Unfinished::Failed("the driver panicked".into())),
            Err(_) => Err(Error::Running("waiting for Tencent Cloud".into()).into()),
        };
        let status = match outcome {
            Ok(_) => "Succ",
            Err(Unfinished::Running { .. }) => "Running",
            Err(Unfinished::Failed(_)) => "Fail",
        };
        self.answers.get_or_create(&[("status", status)]).inc();
        outcome
    }

    /// The instance and listener that `lb_info` names, if it names a listener.
    fn listener(&self, request: &Request) -> Result<Option<(String, Place)>> {
        let info = &request.lb_info;
        let Some(key) = spec::listener(info)? else { return Ok(None) };
        let Some(instance) = spec::instance(info) else { return Ok(None) };
        let handle = spec::handle(info);
        let adopted = match &handle {
            Some(handle) if self.adopt_listeners => Some(handle.listener.clone()),
            _ => None,
        };
        Ok(Some((instance.into(), Place { key, owner: Owner::new(&tenant(request)), record: None, handle, adopted })))
    }

    async fn submit(&self, request: &Request, (instance, place): (String, Place), change: Change) -> Outcome<()> {
        if request.dry_run {
            return Ok(());
        }
        let queues = self.queues.clone();
        self.finish(async move { queues.submit(&instance, place, change).await }).await?;
        Ok(())
    }
}

impl From<Error> for Unfinished {
    fn from(error: Error) -> Self {
        match error {
            Error::Running(message) => Self::Running { message, retry_after: RETRY_AFTER },
            error => Self::Failed(error.to_string()),
        }
    }
}

enum Instance {
    Existing { id: String },
    New { request: String },
}

/// What an `lbSpec` asks for.
struct Desired {
    instance: Instance,
    listener: Option<(ListenerKey, Settings)>,
}

impl Desired {
    fn parse(Request { lb_spec, attributes, .. }: &Request) -> Result<Self> {
        let instance = match spec::instance(lb_spec) {
            Some(id) => Instance::Existing { id: id.into() },
            None => Instance::New { request: spec::creation(lb_spec)? },
        };
        let listener = spec::listener(lb_spec)?.map(|key| Settings::parse(&key, attributes).map(|it| (key, it)));
        Ok(Self { instance, listener: listener.transpose()? })
    }

    async fn create(self, clb: Arc<Clb>, queues: Arc<Queues>, marks: Marks) -> Result<Map> {
        let mut info = Map::new();
        let (instance, address) = match self.instance {
            Instance::Existing { id } if self.listener.is_some() => (id, None),
            Instance::Existing { id } => (id.clone(), clb.address(&id, None).await?),
            Instance::New { request } => {
                let created = clb.provide(&request, &marks).await?;
                info.insert(CREATION.into(), marks.id.clone());
                (created.id, created.address)
            }
        };
        info.extend(address.map(|address| ("address".into(), address)));
        if let Some((key, settings)) = self.listener {
            let owner = Owner::new(&marks.cluster);
            let record = Some(RecordId(marks.id));
            let place = Place { key: key.clone(), owner, record, handle: None, adopted: None };
            let applied = queues.submit(&instance, place, Change::AddListener(settings)).await?;
            info.extend(applied.handle.into_iter().flat_map(|handle| spec::listener_info(&instance, &key, handle)));
        }
        info.insert("loadBalancerID".into(), instance);
        Ok(info)
    }
}

impl Driver for Hooks {
    async fn validate_load_balancer(&self, request: &Request) -> Outcome<()> {
        Desired::parse(request)?;
        Ok(())
    }

    async fn create_load_balancer(&self, request: &Request) -> Outcome<Map> {
        let desired = Desired::parse(request)?;
        if request.record_id.is_empty() {
            return Err(Unfinished::Failed("recordID is required".into()));
        }
        if request.dry_run {
            return Ok(request.lb_spec.clone());
        }
        let marks = marks(request, RecordId::new(&request.record_id));
        self.finish(desired.create(self.clb.clone(), self.queues.clone(), marks)).await
    }

    async fn ensure_load_balancer(&self, request: &Request) -> Outcome<()> {
        // An instance has no attributes.
        let Some(listener) = self.listener(request)? else { return Ok(()) };
        let settings = Settings::parse(&listener.1.key, &request.attributes)?;
        self.submit(request, listener, Change::Configure(settings)).await
    }

    async fn delete_load_balancer(&self, request: &Request) -> Outcome<()> {
        let listener = self.listener(request)?;
        let created = field(&request.lb_info, CREATION);
        if let Some(listener) = listener {
            // A listener's `lbSpec` may repeat its balancer's `lbInfo`, and then stand in for its own.
            let has_own_instance = created.is_some() && listener.1.handle.is_some();
            self.submit(request, listener, Change::RemoveListener).await?;
            if !has_own_instance {
                return Ok(());
            }
        }
        if request.dry_run {
            return Ok(());
        }
        // If the creation's reply was lost, only its id tells what it made.
        let of_creation =
            || RecordId::new(&request.record_id.replacen("deleteLoadBalancer(", "createLoadBalancer(", 1));
        let marks = marks(request, created.map_or_else(of_creation, |id| RecordId(id.into())));
        let clb = self.clb.clone();
        let instance = spec::instance(&request.lb_info).map(str::to_owned);
        self.finish(async move { clb.remove(instance.as_deref(), &marks).await }).await?;
        Ok(())
    }

    async fn validate_backend(&self, request: &Request) -> Outcome<()> {
        weight(&request.parameters)?;
        Ok(())
    }

    async fn generate_backend_addr(&self, request: &Request) -> Outcome<String> {
        let socket = request.backend_socket()?;
        let may_be_machine =
            self.backend_mode.map_or(request.service_backend.is_some(), |mode| mode == BackendMode::Cvm);
        if !may_be_machine {
            return Ok(Backend::Ip(socket).to_string());
        }
        let instance = spec::instance(&request.lb_info).ok_or(Error::from("lbInfo has no loadBalancerID"))?;
        let clb = self.clb.clone();
        let instance = instance.to_owned();
        let lookup = Lookup::of(self.backend_mode, true);
        self.finish(async move { Ok(clb.backend_at(&instance, socket, lookup).await?.to_string()) }).await
    }

    async fn ensure_backend(&self, request: &Request) -> Outcome<()> {
        let listener = self.listener(request)?.ok_or(Error::from("lbInfo names no listener"))?;
        let backend = request.backend_addr.parse().map_err(Error::from)?;
        let weight = weight(&request.parameters)?;
        let lookup = Lookup::of(self.backend_mode, false);
        self.submit(request, listener, Change::AddTarget(NewTarget { backend, weight, lookup })).await
    }

    async fn deregister_backend(&self, request: &Request) -> Outcome<()> {
        // What could never be registered is absent.
        let Ok(Some(listener)) = self.listener(request) else { return Ok(()) };
        let Ok(backend) = request.backend_addr.parse() else { return Ok(()) };
        self.submit(request, listener, Change::RemoveTarget(backend)).await
    }

    async fn list_load_balancer(&self, request: &Request) -> Outcome<Listing> {
        let instance = spec::instance(&request.lb_info).ok_or(Error::from("lbInfo has no loadBalancerID"))?;
        let clb = self.clb.clone();
        let id = instance.to_owned();
        let owner = Owner::new(&tenant(request));
        let published = request.address.clone();
        let read =
            async move { Ok((clb.address(&id, published.as_deref()).await?, clb.listeners_with_targets(&id).await?)) };
        let (address, found) = self.finish(read).await?;
        let mut listeners = Vec::new();
        for listener in &found {
            let record = owner.record_of(listener);
            let takes_whole_ports = record != Some(RecordId::for_rules());
            for (key, slot) in listener.slots(takes_whole_ports) {
                let ownership = record.as_ref().map(|record| Ownership {
                    // CLB has nowhere to keep a rule's.
                    record_id: if slot.rule.is_some() { String::new() } else { record.original().unwrap_or_default() },
                    owner: request.owner.clone(),
                    lb_info: spec::listener_info(instance, &key, slot.handle()),
                    backends: slot.targets().iter().filter_map(|target| Some(target.backend()?.to_string())).collect(),
                });
                let (domain, url) = slot.rule.map(|rule| (rule.domain.clone(), rule.url.clone())).unzip();
                listeners.push(ListedListener {
                    protocol: key.protocol.to_string(),
                    port: key.port,
                    domain,
                    url,
                    ownership,
                });
            }
        }
        Ok(Listing { address: address.unwrap_or_default(), listeners })
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn settings(&self) -> BTreeMap<&'static str, &'static [&'static str]> {
        let protocols =
            [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("HTTP", Protocol::Http), ("HTTPS", Protocol::Https)];
        protocols.map(|(name, protocol)| (name, Settings::enforced(protocol))).into()
    }

    /// It keeps no state, so a restart would cure nothing.
    fn is_healthy(&self) -> bool {
        true
    }

    fn metrics(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text).unwrap_or_default()
    }
}
