//! Huawei Cloud's Elastic Load Balance. API v2 creates shared instances; v3 does all the rest.

mod listeners;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Listed};
use berth_actors::model::{Attributes, Balancer, ListenerKey};
use berth_actors::{Call, Pacing};
use futures::future::BoxFuture;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::HuaweiSpec;
use crate::capabilities::huawei::{class, is_dedicated};
use crate::drivers::DriverContext;
use crate::drivers::cloud_common::instance::{Instance, InstancesOnly, MAX_PAGES, Orders, PACING};
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::signing::{Request, escape};
use crate::drivers::cloud_common::transport::{Dialect, Transport, check_label, text};
use crate::drivers::cloud_common::{Account, Cloud, Credentials, Error, Instances, Marks, Result};

const FIELDS: Fields = Fields {
    texts: "availability_zone_list bandwidth charge_mode enterprise_project_id key l4_flavor_id l7_flavor_id \
        loadbalancer name network_type prepaid_options publicip publicip_ids share_type tags value vip_address vip_subnet_cidr_id \
        vip_subnet_id vpc_id",
    numbers: "ip_version size",
    flags: "admin_state_up deletion_protection_enable guaranteed ip_target_enable",
    ignored: "region project_id",
};

#[derive(Clone)]
pub struct Huawei {
    elb: Arc<Elb>,
    account: Account,
}

impl Huawei {
    pub fn new(spec: HuaweiSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let HuaweiSpec { region, project_id, secret_name, endpoint, vpc_endpoint, .. } = spec;
        check_label("region", &region)?;
        check_label("projectId", &project_id)?;
        let endpoint = endpoint.unwrap_or_else(|| format!("elb.{region}.myhuaweicloud.com"));
        let account = Account::new(context, secret_name);
        let api = Transport::new(Gateway, &endpoint, account.keys.clone())?;
        let vpc = api.sibling(Gateway, vpc_endpoint.as_deref(), "elb", "vpc")?;
        let elb = Arc::new(Elb { api, vpc, project: project_id, orders: Orders::default() });
        Ok(Self { elb, account })
    }
}

impl Instances for Huawei {
    fn pacing(&self) -> Pacing {
        PACING
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Result<Answer>> {
        let Self { elb, account } = self.clone();
        Box::pin(async move { elb.run(call, &account).await })
    }
}

/// The marks go here, since shared instances are made without tags and no listing filters by tag.
fn description(marks: &Marks) -> String {
    format!("berth:{}:{}:{}", marks.cluster, marks.pool, marks.id)
}

/// Older files give the request with its wrapper.
fn read_request(parameters: &str) -> Result<Object> {
    let mut request = FIELDS.read(parameters)?;
    if let Some(Value::Object(inner)) = request.remove("loadbalancer") {
        request.extend(inner);
    }
    Ok(request)
}

struct Gateway;

impl Dialect for Gateway {
    const THROTTLED: &[&str] = &["APIGW.0308", "HTTP 429"];

    fn sign(&self, request: &mut Request, _: &'static str, credentials: &Credentials) {
        request.sign_for_huawei(credentials, jiff::Timestamp::now());
    }

    fn open(status: StatusCode, reply: Value) -> Result<Value, (String, String)> {
        if status.is_success() {
            return Ok(reply);
        }
        let nested = reply.as_object().into_iter().flat_map(Object::values);
        let places: Vec<_> = std::iter::once(&reply).chain(nested).collect();
        let field = |names: [&str; 2]| {
            let mut found = places.iter().flat_map(|place| names.map(|name| &place[name]));
            found.find(|value| value.is_string()).map(text).unwrap_or_default()
        };
        Err((field(["error_code", "code"]), field(["error_msg", "message"])))
    }
}

struct Elb {
    api: Transport<Gateway>,
    vpc: Transport<Gateway>,
    project: String,
    orders: Orders,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    id: String,
    description: String,
    provisioning_status: String,
    operating_status: String,
    frozen_scene: Option<String>,
    guaranteed: bool,
    deletion_protection_enable: bool,
    vip_address: Option<String>,
    vip_port_id: String,
    eips: Vec<PublicIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublicIp {
    eip_id: String,
    eip_address: String,
}

impl Instance for LoadBalancer {
    fn id(&self) -> &str {
        &self.id
    }

    fn address(&self) -> Option<String> {
        self.eips.first().map(|public| public.eip_address.clone()).or(self.vip_address.clone())
    }

    fn is_ready(&self) -> bool {
        self.provisioning_status == "ACTIVE"
    }

    fn carries(&self, marks: &Marks) -> bool {
        self.description == description(marks)
    }

    fn stoppage(&self) -> Option<String> {
        let cause = self.frozen_scene.as_ref().map(|scene| format!(" ({scene})")).unwrap_or_default();
        (self.operating_status == "FROZEN").then(|| format!("frozen{cause}"))
    }
}

impl Elb {
    fn request(&self, method: Method, version: u8, path: &str, body: Option<Value>) -> Request {
        let headers = [("content-type", "application/json".into()), ("x-project-id", self.project.clone())].into();
        let (path, body) = (format!("/v{version}/{}/{path}", self.project), body.map(|body| body.to_string()));
        Request { method, path, headers, body: body.unwrap_or_default(), query: BTreeMap::new() }
    }

    async fn list<T: DeserializeOwned>(&self, action: &'static str, what: &str, filter: [&str; 2]) -> Result<Vec<T>> {
        let mut request = self.request(Method::GET, 3, &format!("elb/{what}"), None);
        request.query.extend([(filter[0].into(), filter[1].into()), ("limit".into(), "200".into())]);
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            let page: Value = self.api.call(action, request.clone()).await?;
            let items = Vec::deserialize(&page[what]);
            found.extend(items.map_err(|_| Error::unanswered(action, "the reply has no list"))?);
            match page["page_info"]["next_marker"].as_str() {
                Some(marker) if !marker.is_empty() => request.query.insert("marker".into(), marker.into()),
                _ => return Ok(found),
            };
        }
        Err(format!("the list of {what} does not end").into())
    }

    /// A port takes only one public IP, so a repeat cannot buy a second.
    async fn buy_public_ip(&self, instance: &LoadBalancer, wanted: &Value, marks: &Marks) -> Result<()> {
        let mut listing = self.request(Method::GET, 1, "publicips", None);
        listing.query.insert("port_id".into(), instance.vip_port_id.clone());
        let bought: Value = self.vpc.call("ListPublicips", listing).await?;
        if bought["publicips"][0].is_null() {
            let (name, kind) = (marks.name(None), wanted["network_type"].as_str().unwrap_or("5_bgp"));
            let mut bandwidth = wanted["bandwidth"].as_object().ok_or("publicip needs a bandwidth")?.clone();
            bandwidth.entry("name").or_insert(name.as_str().into());
            bandwidth.entry("share_type").or_insert("PER".into());
            let address = json!({"type": kind, "port_id": instance.vip_port_id, "alias": name});
            let body = json!({"publicip": address, "bandwidth": bandwidth});
            self.vpc.call::<Value>("CreatePublicip", self.request(Method::POST, 1, "publicips", Some(body))).await?;
        }
        Ok(())
    }
}

impl Cloud for Elb {
    type Instance = LoadBalancer;
    const NAME: &str = "Huawei Cloud";
    const HAS_TOKENS: bool = false;

    fn orders(&self) -> &Orders {
        &self.orders
    }

    async fn get(&self, id: &str) -> Result<Option<LoadBalancer>> {
        let found = self.list::<LoadBalancer>("ListLoadBalancers", "loadbalancers", ["id", id]).await?;
        Ok(found.into_iter().find(|found| found.id == id && found.provisioning_status != "PENDING_DELETE"))
    }

    async fn search(&self, marks: &Marks) -> Result<Vec<LoadBalancer>> {
        self.list("ListLoadBalancers", "loadbalancers", ["description", &description(marks)]).await
    }

    async fn order(&self, mut request: Object, marks: &Marks) -> Result<String> {
        // No listing shows an order that waits for payment, so it would be placed again and again.
        if request.contains_key("prepaid_options") {
            return Err("Berth orders nothing with prepaid_options; buy the instance, and list it in existing".into());
        }
        request.insert("name".into(), marks.name(request.get("name")).into());
        request.insert("description".into(), description(marks).into());
        let is_shared = request.contains_key("vip_subnet_id");
        if is_shared {
            request.remove("publicip");
        } else {
            append(&mut request, "tags", marks.tags().map(|(key, value)| json!({"key": key, "value": value})))?;
        }
        let body = Some(json!({"loadbalancer": request}));
        let request = self.request(Method::POST, if is_shared { 2 } else { 3 }, "elb/loadbalancers", body);
        let reply: Value = self.api.call("CreateLoadBalancer", request).await?;
        let id = reply["loadbalancer"]["id"].as_str().or(reply["loadbalancer_id"].as_str());
        id.map(str::to_owned).ok_or_else(|| Error::unanswered("CreateLoadBalancer", "the reply has no id"))
    }
}

impl InstancesOnly for Elb {
    async fn provide(&self, parameters: &str, marks: &Marks) -> Result<Attributes> {
        let request = read_request(parameters)?;
        let wanted = request.get("publicip").cloned();
        let instance = self.create(request, marks).await?;
        let mut handle = instance.handle();
        handle.insert("class".into(), class(instance.guaranteed).into());
        match (wanted, instance.eips.first()) {
            (None, _) => {}
            (Some(_), Some(public)) => drop(handle.insert("publicIpId".into(), public.eip_id.clone())),
            (Some(wanted), None) => {
                if !instance.guaranteed {
                    self.buy_public_ip(&instance, &wanted, marks).await?;
                }
                return Err(Error::Running(format!("{} has no public IP yet", instance.id)));
            }
        }
        Ok(handle)
    }

    async fn listeners(&self, id: &str) -> Result<BTreeMap<ListenerKey, Listed>> {
        let listeners = self.list_listeners(id).await?;
        Ok(listeners.iter().flat_map(listeners::Listener::keys).map(|key| (key, Listed::default())).collect())
    }

    async fn delete_listener(&self, id: &str, key: &ListenerKey) -> Result<()> {
        self.delete_controllers_listener(id, key).await
    }

    async fn destroy(&self, instance: &LoadBalancer, balancer: &Balancer) -> Result<()> {
        let path = format!("elb/loadbalancers/{}", escape(&instance.id));
        if instance.deletion_protection_enable {
            let body = json!({"loadbalancer": {"deletion_protection_enable": false}});
            self.api.call::<Value>("UpdateLoadBalancer", self.request(Method::PUT, 3, &path, Some(body))).await?;
        }
        // A public IP goes along only if Berth bought it.
        let was_bought = match &balancer.handle {
            Some(handle) => instance.eips.iter().all(|public| handle.get("publicIpId") == Some(&public.eip_id)),
            None => read_request(&balancer.spec.parameters).is_ok_and(|request| request.contains_key("publicip")),
        };
        let body = json!({"loadbalancer": {"public_ip": was_bought}});
        let request = self.request(Method::POST, 3, &format!("{path}/delete-cascade"), Some(body));
        self.api.call::<Value>("DeleteLoadBalancerCascade", request).await.map(drop)
    }

    fn check(&self, instance: &LoadBalancer, balancer: &Balancer) -> Result<()> {
        if balancer.handle.as_deref().is_some_and(is_dedicated) == instance.guaranteed {
            return Ok(());
        }
        let (id, class) = (&instance.id, class(instance.guaranteed));
        Err(format!("{id} is a {class} instance: list it as {{id: {id}, class: {class}}}").into())
    }
}
