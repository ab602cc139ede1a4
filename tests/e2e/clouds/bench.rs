//! A real driver on a stand-in, called by hand as a balancer's actor would call it.

use std::sync::Arc;

use anyhow::bail;
use berth::drivers::alibaba::Alibaba;
use berth::drivers::huawei::Huawei;
use berth::drivers::tencent::Tencent;
use berth::drivers::{Direct, DriverContext, Objects, SecretData};
use berth_actors::model::balancer::{
    Answer, Backend, BackendKey, Grant, Inventory, Kind, Listener, Op, Origin, Outcome, Spec,
};
use berth_actors::model::{
    Attributes, BackendSpec, Balancer, DesiredPort, ListenerKey, Name, ObjectRef, Owner, Protocol, Repair, Route,
    Settings, Target,
};
use berth_actors::{Call, Driver};
use berth_sandbox::wait_for;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde_json::value::RawValue;
use serde_json::{Value, from_value, json};

use super::stand_in::{Cloud, Instance, StandIn};

/// A cluster that holds one Secret and nothing else, with an empty log and no Lease to lose.
pub struct Cluster {
    pub secret: Mutex<SecretData>,
    objects: RwLock<berth::drivers::Cluster>,
}

impl DriverContext for Cluster {
    fn cluster_id(&self) -> &str {
        "cluster-1"
    }

    fn wait_for_lease(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn record_repair(&self, _: &Balancer, _: Repair) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn secret(&self, _: &str) -> Result<Arc<SecretData>, String> {
        Ok(Arc::new(self.secret.lock().clone()))
    }

    fn listener_settings(&self, grant: &Grant) -> Result<Attributes, String> {
        Ok(grant.desired.settings.to_attributes())
    }

    fn objects(&self) -> Objects<'_> {
        RwLockReadGuard::map(self.objects.read(), |objects| objects)
    }

    fn whole<'a>(&'a self, object: &'a ObjectRef, _: Option<&'a str>) -> BoxFuture<'a, Result<Arc<RawValue>, String>> {
        Box::pin(async move { Err(format!("{object} is gone")) })
    }

    fn balancer(&self, _: &str) -> Option<Arc<Balancer>> {
        None
    }

    fn balancers(&self) -> Vec<Arc<Balancer>> {
        Vec::new()
    }

    fn has_cluster_gone_back(&self) -> bool {
        false
    }

    fn was_being_created_at_start(&self, _: &Balancer) -> bool {
        false
    }

    fn list_again(&self, balancer: &Name) {
        panic!("a cloud's driver asked for a listing of {balancer}");
    }

    fn ask_for_repair(&self, claim: &ObjectRef) {
        panic!("a cloud's driver asked for a repair of {claim}");
    }

    fn warn<'a>(&'a self, object: &'a ObjectRef, reason: &'a str, message: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move { println!("{object}: {message} ({reason})") })
    }
}

pub struct Bench {
    pub cloud: StandIn,
    pub cluster: Arc<Cluster>,
    pub driver: Arc<dyn Driver>,
    pub balancer: Balancer,
}

pub fn map<const N: usize>(pairs: [(&str, &str); N]) -> Attributes {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

pub fn tcp(port: u16) -> ListenerKey {
    ListenerKey::new(port, Protocol::Tcp)
}

pub fn rule(protocol: Protocol, port: u16, host: &str, path: &str) -> ListenerKey {
    ListenerKey { port, protocol, route: Some(Arc::new(Route { host: host.into(), path: path.into() })) }
}

pub fn pod(ip: &str) -> Target {
    let pod = ObjectRef::new("pod", "games", ip);
    Target::Pod { pod, uid: ip.into(), ip: ip.into(), port: 8080, protocol: Protocol::Tcp }
}

pub fn node(ip: &str) -> Target {
    let service = ObjectRef::new("service", "games", "lobby");
    Target::Node { node: ip.into(), ip: ip.into(), service, port: 80, node_port: 30080, protocol: Protocol::Tcp }
}

/// The least that each cloud needs for an instance.
pub fn plain_request(cloud: Cloud) -> Value {
    match cloud {
        Cloud::Tencent => json!({"LoadBalancerType": "OPEN", "VpcId": "vpc-1"}),
        Cloud::Alibaba => json!({"AddressType": "internet"}),
        Cloud::Huawei => json!({"vip_subnet_id": "subnet-1"}),
    }
}

/// The fields of all three specs; each reads its own.
pub fn spec<T: serde::de::DeserializeOwned>(cloud: &StandIn) -> T {
    let url = &cloud.url;
    let spec = json!({
        "region": "test-1", "secretName": "keys", "projectId": "p1",
        "endpoint": url, "cvmEndpoint": url, "vpcEndpoint": url,
    });
    from_value(spec).unwrap()
}

/// A new one knows nothing of earlier calls, as after a restart.
pub fn driver(cloud: &StandIn, cluster: &Arc<Cluster>) -> Arc<dyn Driver> {
    Arc::new(match cloud.cloud {
        Cloud::Tencent => Direct(Arc::new(Tencent::new(spec(cloud), cluster.clone()).unwrap())),
        Cloud::Alibaba => Direct(Arc::new(Alibaba::new(spec(cloud), cluster.clone()).unwrap())),
        Cloud::Huawei => Direct(Arc::new(Huawei::new(spec(cloud), cluster.clone()).unwrap())),
    })
}

impl Bench {
    /// With a balancer that is yet to be created from `request`.
    pub fn new(cloud: Cloud, request: Value) -> Self {
        if berth_rig::is_simulating() {
            berth_rig::host_the_test().unwrap();
        }
        let cloud = StandIn::start(cloud);
        let cluster = Arc::new(Cluster { secret: Mutex::new(cloud.credentials()), objects: RwLock::default() });
        let kind = Kind::Pooled("games".into());
        let origin = Origin::Created { id: "creation-1".into() };
        let spec = Arc::new(Spec { kind, origin, parameters: request.to_string(), ..Spec::default() });
        Self { driver: driver(&cloud, &cluster), cloud, cluster, balancer: Balancer::unrecorded(spec, None) }
    }

    /// With a balancer that was there before, and its id.
    pub fn existing(cloud: Cloud) -> (Self, String) {
        let mut bench = Self::new(cloud, Value::Null);
        let id = bench.cloud.account().add_instance("by-hand").id.clone();
        bench.balancer.handle = Some(Arc::new(map([("id", &id)])));
        (bench, id)
    }

    pub fn instance(&self) -> Instance {
        self.cloud.account().instances.last().unwrap().clone()
    }

    pub async fn attempt(&self, op: Op) -> Outcome {
        self.driver.execute(Call { op, balancer: Arc::new(self.balancer.clone()), attempt: 1 }).await
    }

    /// Repeats `op` while it is running, and gives its answer or the message of its failure.
    pub async fn finish(&self, op: Op) -> Result<Answer, String> {
        let ended = async || match self.attempt(op.clone()).await {
            Outcome::Done(answer) => Ok(Ok(answer)),
            Outcome::Failed { message, .. } => Ok(Err(message)),
            Outcome::Refused(refusal) => Ok(Err(refusal.why)),
            Outcome::Running { message, .. } => bail!(message),
        };
        wait_for("an operation to end", ended).await.unwrap()
    }

    pub async fn done(&self, op: Op) -> Answer {
        self.finish(op).await.unwrap()
    }

    #[track_caller]
    pub fn fails(&self, op: Op, cause: &str) -> impl Future<Output = String> {
        let caller = std::panic::Location::caller();
        async move {
            let message = self.finish(op).await.expect_err(&format!("no failure at {caller}"));
            assert!(message.contains(cause), "at {caller}: {message}");
            message
        }
    }

    pub async fn create(&mut self) -> Attributes {
        let Answer { handle, address, .. } = self.done(Op::CreateBalancer).await;
        assert_eq!(address.as_ref(), Some(&handle["address"]));
        self.balancer.handle = Some(Arc::new(handle.clone()));
        handle
    }

    pub async fn survey(&self) -> Inventory {
        self.done(Op::TakeInventory).await.inventory.unwrap()
    }

    pub fn grant(&mut self, key: &ListenerKey, settings: Attributes) -> &mut Grant {
        let listener = self.balancer.listeners.entry(key.clone()).or_insert_with(|| {
            let grant = Arc::new(Grant {
                owner: Owner { claim: ObjectRef::new("service", "games", "lobby"), uid: "uid".into(), target: None },
                desired: DesiredPort::new(key.port, key.protocol),
                placement: Default::default(),
                chosen: None,
                id: uuid::Uuid::new_v4().to_string(),
                stamp: Default::default(),
                handle: None,
                outdated: false,
                unenforced: Vec::new(),
                adopted: false,
                awaited: false,
                widens_from: None,
                granted: 0,
                serving: None,
                released: None,
            });
            Arc::new(Listener::new(grant, Default::default()))
        });
        let grant = Arc::make_mut(&mut Arc::make_mut(listener).grant);
        grant.desired.settings = Settings::from_attributes(settings);
        grant
    }

    /// Grants and creates a listener.
    pub async fn listen(&mut self, key: &ListenerKey, settings: Attributes) -> Answer {
        self.grant(key, settings.clone());
        let answer = self.done(Op::CreateListener(key.clone())).await;
        self.grant(key, settings).handle = Some(Arc::new(answer.handle.clone()));
        answer
    }

    /// Makes `target` a wanted backend that has its address.
    pub async fn hold(&mut self, key: &ListenerKey, target: Target, parameters: Attributes) -> BackendKey {
        let claim = self.balancer.listeners[key].grant.owner.claim.clone();
        let held = BackendKey { claim, target: Arc::new(target) };
        let address = self.done(Op::Resolve(Some(key.clone()), held.clone())).await.address.map(Arc::from);
        let member = BackendSpec { parameters: Arc::new(parameters), ..BackendSpec::default() };
        let (injected, registered, revised, confirmed, failure) = Default::default();
        let holder = Backend {
            spec: member.into(),
            id: String::new().into(),
            address,
            injected,
            registered,
            revised,
            confirmed,
            failure,
        };
        Arc::make_mut(self.balancer.listeners.get_mut(key).unwrap())
            .backends
            .wanted
            .insert(held.clone(), Arc::new(holder));
        held
    }
}
