//! What can be seen from outside at one moment: the cluster's objects, and the balancers.

use super::balancers::Balancers;
use super::provider;
use crate::script::objects::{LBCF_BALANCERS, LBCF_GROUPS, LBCF_RECORDS};
use crate::support::gateway::{GATEWAYS, TCP_ROUTES};
use crate::support::*;

pub struct Observation {
    pub pools: Vec<Value>,
    /// The `Balancer` objects.
    pub copies: Vec<Value>,
    pub claims: Vec<Value>,
    /// Those of users.
    pub services: Vec<Value>,
    pub pods: Vec<Value>,
    pub gateways: Vec<Value>,
    pub routes: Vec<Value>,
    pub lbcf_balancers: Vec<Value>,
    pub lbcf_groups: Vec<Value>,
    pub lbcf_records: Vec<Value>,
    /// The webhook driver's, and the `service` driver's.
    pub balancers: Balancers,
    /// The leader's.
    pub metrics: String,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn named<'a>(objects: &'a [Value], wanted: &str) -> Option<&'a Value> {
    objects.iter().find(|object| name(object) == wanted)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl Observation {
    pub async fn of(list: impl AsyncFn(&str) -> Result<Vec<Value>>, mut balancers: Balancers) -> Result<Self> {
        let mut services = list("services").await?;
        let slices = list("discovery.k8s.io/v1/endpointslices").await?;
        for service in services.extract_if(.., |service| provider::is_balancer(service)) {
            provider::add_balancer(&mut balancers, &service, &Vec::from_iter(&slices));
        }
        services.retain(|service| name(service) != "kubernetes");
        Ok(Self {
            pools: list("berth.dev/v1alpha1/balancerpools").await?,
            copies: list("berth.dev/v1alpha1/balancers").await?,
            claims: list("berth.dev/v1alpha1/portclaims").await?,
            services,
            pods: list("pods").await?,
            gateways: list(GATEWAYS).await?,
            routes: list(TCP_ROUTES).await?,
            lbcf_balancers: list(LBCF_BALANCERS).await?,
            lbcf_groups: list(LBCF_GROUPS).await?,
            lbcf_records: list(LBCF_RECORDS).await?,
            balancers,
            metrics: String::new(),
        })
    }

    /// The Service or Pod that a claim points at, if that exists.
    pub fn target_of(&self, claim: &Value) -> Option<&Value> {
        let target = &claim["spec"]["target"];
        named(if target["kind"] == "Pod" { &self.pods } else { &self.services }, target["name"].as_str()?)
    }

    /// The Services and Pods.
    pub fn users_objects(&self) -> impl Iterator<Item = &Value> {
        self.services.iter().chain(&self.pods)
    }

    /// The ready pods that have this name, or are of this app.
    pub fn ready_pods(&self, target: &str) -> Vec<&Value> {
        let is_own = |pod: &&Value| name(pod) == target || pod["metadata"]["labels"]["app"] == target;
        self.pods.iter().filter(is_own).filter(|pod| is_ready(pod)).collect()
    }
}
