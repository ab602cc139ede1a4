//! The calls on ELB's API that are about instances.

use std::collections::BTreeMap;

use berth_actors::model::balancer::Listed;
use berth_actors::model::{Attributes, Balancer, ListenerKey};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::HuaweiSpec;
use crate::capabilities::huawei::{class, is_dedicated};
use crate::drivers::cloud_common::instance::MAX_PAGES;
use crate::drivers::cloud_common::marks::Marking;
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::signing::{Request, escape};
use crate::drivers::cloud_common::transport::{Dialect, Transport, check_label, text};
use crate::drivers::cloud_common::{
    Cloud, Credentials, Error, Instance, InstancesOnly, Keys, Marks, Orders, Result, cloud,
};
use crate::support::date;

/// In the handle of an instance whose public IP Berth bought.
const PUBLIC_IP_ID: &str = "publicIpId";
const FIELDS: Fields = Fields {
    texts: "availability_zone_list bandwidth charge_mode enterprise_project_id key l4_flavor_id l7_flavor_id \
        loadbalancer name network_type prepaid_options publicip publicip_ids share_type tags value vip_address vip_subnet_cidr_id \
        vip_subnet_id vpc_id",
    numbers: "ip_version size",
    flags: "admin_state_up deletion_protection_enable guaranteed ip_target_enable",
    ignored: "region project_id",
};

/// The request may come with its wrapper.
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
        request.sign_for_huawei(credentials, date());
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

pub struct Elb {
    api: Transport<Gateway>,
    vpc: Transport<Gateway>,
    project: String,
    orders: Orders,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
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

impl From<LoadBalancer> for Instance<LoadBalancer> {
    fn from(listed: LoadBalancer) -> Self {
        let public = listed.eips.first().map(|public| public.eip_address.clone());
        let cause = listed.frozen_scene.as_ref().map(|scene| format!(" ({scene})")).unwrap_or_default();
        Self {
            id: listed.id.clone(),
            address: public.or_else(|| listed.vip_address.clone()),
            is_ready: listed.provisioning_status == "ACTIVE",
            stoppage: (listed.operating_status == "FROZEN").then(|| format!("frozen{cause}")),
            // Shared instances are made without tags, and no listing filters by tag.
            marking: Marking::Description(listed.description.clone()),
            details: listed,
        }
    }
}

impl Elb {
    pub(super) fn new(spec: HuaweiSpec, keys: Keys) -> Result<Self, String> {
        let HuaweiSpec { region, project_id, endpoint, vpc_endpoint, .. } = spec;
        check_label("region", &region)?;
        check_label("projectId", &project_id)?;
        let endpoint = endpoint.unwrap_or_else(|| format!("elb.{region}.myhuaweicloud.com"));
        let api = Transport::new(Gateway, &endpoint, keys)?;
        let vpc = api.sibling(Gateway, vpc_endpoint.as_deref(), "elb", "vpc")?;
        Ok(Self { api, vpc, project: project_id, orders: Orders::default() })
    }

    /// Changes something through ELB's API v3, and has no use for the reply.
    pub(super) async fn write(
        &self,
        action: &'static str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<()> {
        self.api.call::<Value>(action, self.request(method, 3, path, body)).await?;
        Ok(())
    }

    fn request(&self, method: Method, version: u8, path: &str, body: Option<Value>) -> Request {
        let headers = [("content-type", "application/json".into()), ("x-project-id", self.project.clone())].into();
        let path = format!("/v{version}/{}/{path}", self.project);
        let body = body.map(|body| body.to_string());
        Request { method, path, headers, body: body.unwrap_or_default(), query: BTreeMap::new() }
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        action: &'static str,
        what: &str,
        filter: [&str; 2],
    ) -> Result<Vec<T>> {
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
    async fn buy_public_ip(&self, instance: &LoadBalancer, public_ip: &Value, marks: &Marks) -> Result<()> {
        let mut listing = self.request(Method::GET, 1, "publicips", None);
        listing.query.insert("port_id".into(), instance.vip_port_id.clone());
        let bought: Value = self.vpc.call("ListPublicips", listing).await?;
        if bought["publicips"][0].is_null() {
            let name = marks.name(None);
            let kind = public_ip["network_type"].as_str().unwrap_or("5_bgp");
            let mut bandwidth = public_ip["bandwidth"].as_object().ok_or("publicip needs a bandwidth")?.clone();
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
    type Details = LoadBalancer;
    const NAME: &str = "Huawei Cloud";
    const HAS_TOKENS: bool = false;

    fn orders(&self) -> &Orders {
        &self.orders
    }

    async fn get(&self, id: &str) -> Result<Option<Instance<LoadBalancer>>> {
        let found = self.list::<LoadBalancer>("ListLoadBalancers", "loadbalancers", ["id", id]).await?;
        let mut living = found.into_iter().filter(|found| found.provisioning_status != "PENDING_DELETE");
        Ok(living.find(|found| found.id == id).map(Instance::from))
    }

    async fn search(&self, marks: &Marks) -> Result<Vec<Instance<LoadBalancer>>> {
        let filter = ["description", &marks.description()];
        let found = self.list::<LoadBalancer>("ListLoadBalancers", "loadbalancers", filter).await?;
        Ok(found.into_iter().map(Instance::from).collect())
    }

    async fn order(&self, mut request: Object, marks: &Marks) -> Result<String> {
        // No listing shows an order that waits for payment, so it would be placed again and again.
        if request.contains_key("prepaid_options") {
            return Err("Berth orders nothing with prepaid_options; buy the instance, and list it in existing".into());
        }
        request.insert("name".into(), marks.name(request.get("name")).into());
        request.insert("description".into(), marks.description().into());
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
        let public_ip = request.get("publicip").cloned();
        let instance = cloud::create(self, request, marks).await?;
        let mut handle = instance.handle();
        let details = &instance.details;
        handle.insert("class".into(), class(details.guaranteed).into());
        let Some(public_ip) = public_ip else { return Ok(handle) };
        let Some(public) = details.eips.first() else {
            // A dedicated instance gets its public IP with the order.
            if !details.guaranteed {
                self.buy_public_ip(details, &public_ip, marks).await?;
            }
            return Err(Error::Running(format!("{} has no public IP yet", instance.id)));
        };
        handle.insert(PUBLIC_IP_ID.into(), public.eip_id.clone());
        Ok(handle)
    }

    async fn listeners(&self, id: &str) -> Result<BTreeMap<ListenerKey, Listed>> {
        let listeners = self.list_listeners(id).await?;
        Ok(listeners.iter().flat_map(|listener| listener.keys()).map(|key| (key, Listed::default())).collect())
    }

    async fn delete_listener(&self, id: &str, key: &ListenerKey) -> Result<()> {
        self.delete_controllers_listener(id, key).await
    }

    async fn destroy(&self, instance: &Instance<LoadBalancer>, balancer: &Balancer) -> Result<()> {
        let path = format!("elb/loadbalancers/{}", escape(&instance.id));
        if instance.details.deletion_protection_enable {
            let body = json!({"loadbalancer": {"deletion_protection_enable": false}});
            self.write("UpdateLoadBalancer", Method::PUT, &path, Some(body)).await?;
        }
        // A public IP goes along only if Berth bought it.
        let was_bought = match &balancer.handle {
            Some(handle) => instance.details.eips.iter().all(|public| handle.get(PUBLIC_IP_ID) == Some(&public.eip_id)),
            None => read_request(&balancer.spec.parameters).is_ok_and(|request| request.contains_key("publicip")),
        };
        let body = json!({"loadbalancer": {"public_ip": was_bought}});
        self.write("DeleteLoadBalancerCascade", Method::POST, &format!("{path}/delete-cascade"), Some(body)).await
    }

    fn check(instance: &Instance<LoadBalancer>, balancer: &Balancer) -> Result<()> {
        if balancer.handle.as_deref().is_some_and(is_dedicated) == instance.details.guaranteed {
            return Ok(());
        }
        let id = &instance.id;
        let class = class(instance.details.guaranteed);
        Err(format!("{id} is a {class} instance: list it as {{id: {id}, class: {class}}}").into())
    }
}
