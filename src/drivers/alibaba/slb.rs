//! The calls on SLB's API.

use std::collections::BTreeMap;

use berth_actors::model::balancer::Listed;
use berth_actors::model::{Attributes, Balancer, ListenerKey, ObjectRef};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::api::AlibabaSpec;
use crate::cluster::SERVICES;
use crate::drivers::cloud_common::instance::{MAX_PAGES, protocol};
use crate::drivers::cloud_common::marks::{ID_TAG, Marking, Tag};
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::signing::Request;
use crate::drivers::cloud_common::transport::{Dialect, Transport, check_label, text};
use crate::drivers::cloud_common::{Cloud, Credentials, Instance, InstancesOnly, Keys, Marks, Orders, Result, cloud};
use crate::support::date;

/// The older regions, which share one endpoint.
const CENTRAL_REGIONS: &str = "cn-qingdao cn-beijing cn-hangzhou cn-shanghai cn-shenzhen cn-hongkong ap-southeast-1 \
    us-east-1 us-west-1";
const FIELDS: Fields = Fields {
    texts: "Address AddressIPVersion AddressType DeleteProtection InstanceChargeType InternetChargeType Key \
        LoadBalancerName LoadBalancerSpec MasterZoneId ModificationProtectionReason ModificationProtectionStatus \
        PayType PricingCycle ResourceGroupId SlaveZoneId Tag Value VpcId VSwitchId",
    numbers: "Bandwidth Duration",
    flags: "AutoPay",
    ignored: "region RegionId ClientToken",
};

/// The Service in a listener's description, which is `k8s/PORT/SERVICE/NAMESPACE/CLUSTER`.
fn owner(description: &str) -> Option<ObjectRef> {
    match description.split('/').collect::<Vec<_>>()[..] {
        ["k8s", _, service, namespace, _] => Some(SERVICES.object(namespace, service)),
        _ => None,
    }
}

struct Acs;

impl Dialect for Acs {
    const THROTTLED: &[&str] = &["Throttling"];

    fn sign(&self, request: &mut Request, action: &'static str, credentials: &Credentials) {
        request.headers.extend([("x-acs-action", action.into()), ("x-acs-version", "2014-05-15".into())]);
        request.sign_for_alibaba(uuid::Uuid::new_v4().to_string(), credentials, date());
    }

    fn open(status: StatusCode, reply: Value) -> Result<Value, (String, String)> {
        if status.is_success() { Ok(reply) } else { Err((text(&reply["Code"]), text(&reply["Message"]))) }
    }
}

pub struct Slb {
    api: Transport<Acs>,
    region: String,
    orders: Orders,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LoadBalancer {
    load_balancer_id: String,
    address: String,
    #[serde(rename = "AddressIPVersion")]
    address_ip_version: String,
    load_balancer_status: String,
    delete_protection: String,
    tags: BTreeMap<String, Vec<Tag>>,
}

impl From<LoadBalancer> for Instance<LoadBalancer> {
    fn from(mut listed: LoadBalancer) -> Self {
        let status = listed.load_balancer_status.as_str();
        let has_address = !listed.address.is_empty();
        Self {
            id: listed.load_balancer_id.clone(),
            address: has_address.then(|| listed.address.clone()),
            is_ready: status == "active" && has_address,
            stoppage: matches!(status, "inactive" | "locked").then(|| status.to_owned()),
            marking: Marking::Tags(listed.tags.remove("Tag").unwrap_or_default()),
            details: listed,
        }
    }
}

impl Slb {
    pub(super) fn new(spec: AlibabaSpec, keys: Keys) -> Result<Self, String> {
        let AlibabaSpec { region, endpoint, .. } = spec;
        check_label("region", &region)?;
        let is_central = CENTRAL_REGIONS.split_whitespace().any(|central| central == region);
        let usual = if is_central { "slb.aliyuncs.com".into() } else { format!("slb.{region}.aliyuncs.com") };
        let api = Transport::new(Acs, &endpoint.unwrap_or(usual), keys)?;
        Ok(Self { api, region, orders: Orders::default() })
    }

    async fn call<T: DeserializeOwned>(&self, action: &'static str, parameters: Value) -> Result<T> {
        let mut query = BTreeMap::from([("RegionId".into(), self.region.clone())]);
        flatten("", parameters, &mut query);
        self.api.call(action, Request { method: Method::POST, path: "/".into(), query, ..Request::default() }).await
    }

    async fn describe(&self, mut filter: Value) -> Result<Vec<Instance<LoadBalancer>>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page {
            total_count: usize,
            #[serde(default)]
            load_balancers: BTreeMap<String, Vec<LoadBalancer>>,
        }
        let mut found = Vec::new();
        for number in 1..=MAX_PAGES {
            filter["PageNumber"] = number.into();
            filter["PageSize"] = 100.into();
            let page: Page = self.call("DescribeLoadBalancers", filter.clone()).await?;
            found.extend(page.load_balancers.into_values().flatten().map(Instance::from));
            if found.len() >= page.total_count {
                return Ok(found);
            }
        }
        Err("the list of instances does not end".into())
    }
}

impl Cloud for Slb {
    type Details = LoadBalancer;
    const NAME: &str = "Alibaba Cloud";
    const HAS_TOKENS: bool = true;

    fn orders(&self) -> &Orders {
        &self.orders
    }

    async fn get(&self, id: &str) -> Result<Option<Instance<LoadBalancer>>> {
        Ok(self.describe(json!({"LoadBalancerId": id})).await?.into_iter().find(|found| found.id == id))
    }

    async fn search(&self, marks: &Marks) -> Result<Vec<Instance<LoadBalancer>>> {
        self.describe(json!({"Tag": [{"Key": ID_TAG, "Value": marks.id}]})).await
    }

    async fn order(&self, mut request: Object, marks: &Marks) -> Result<String> {
        check_ipv4(request.get("AddressIPVersion").and_then(Value::as_str).unwrap_or_default())?;
        request.insert("LoadBalancerName".into(), marks.name(request.get("LoadBalancerName")).into());
        request.insert("ClientToken".into(), marks.token().into());
        append(&mut request, "Tag", marks.tags().map(|(key, value)| json!({"Key": key, "Value": tag_value(value)})))?;
        // The API's own default, PayBySpec, is no longer sold.
        if !request.contains_key("LoadBalancerSpec") {
            request.entry("InstanceChargeType").or_insert("PayByCLCU".into());
            request.entry("InternetChargeType").or_insert("paybytraffic".into());
        }
        // A vSwitch would make it private, though it asks to be public.
        if request.get("AddressType").is_some_and(|kind| kind == "internet") && request.remove("VSwitchId").is_some() {
            request.remove("Address");
        }
        let reply: LoadBalancer = self.call("CreateLoadBalancer", request.into()).await?;
        Ok(reply.load_balancer_id)
    }
}

impl InstancesOnly for Slb {
    async fn provide(&self, parameters: &str, marks: &Marks) -> Result<Attributes> {
        Ok(cloud::create(self, FIELDS.read(parameters)?, marks).await?.handle())
    }

    async fn listeners(&self, id: &str) -> Result<BTreeMap<ListenerKey, Listed>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Page {
            listeners: Vec<Listener>,
            next_token: String,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listener {
            listener_port: u16,
            listener_protocol: String,
            #[serde(default)]
            description: String,
        }
        let mut found = BTreeMap::new();
        let mut filter = json!({"LoadBalancerId": [id], "MaxResults": 100});
        for _ in 0..MAX_PAGES {
            let page: Page = self.call("DescribeLoadBalancerListeners", filter.clone()).await?;
            for listener in page.listeners {
                let key = ListenerKey::new(listener.listener_port, protocol(&listener.listener_protocol));
                let id = owner(&listener.description).map(|service| service.to_string());
                found.insert(key, Listed { id, ..Listed::default() });
            }
            if page.next_token.is_empty() {
                return Ok(found);
            }
            filter["NextToken"] = page.next_token.into();
        }
        Err("the list of listeners does not end".into())
    }

    async fn destroy(&self, instance: &Instance<LoadBalancer>, _: &Balancer) -> Result<()> {
        if instance.details.delete_protection == "on" {
            let unprotect = json!({"LoadBalancerId": instance.id, "DeleteProtection": "off"});
            self.call::<IgnoredAny>("SetLoadBalancerDeleteProtection", unprotect).await?;
        }
        match self.call::<IgnoredAny>("DeleteLoadBalancer", json!({"LoadBalancerId": instance.id})).await {
            Err(error) if !error.is("InvalidLoadBalancerId.NotFound") => Err(error),
            _ => Ok(()),
        }
    }

    /// One that is in use already has to be listed, or its ports could never be released.
    fn check(instance: &Instance<LoadBalancer>, balancer: &Balancer) -> Result<()> {
        if balancer.has_inventory { Ok(()) } else { check_ipv4(&instance.details.address_ip_version) }
    }
}

fn check_ipv4(version: &str) -> Result<()> {
    if version.trim().eq_ignore_ascii_case("ipv6") {
        return Err("Alibaba's controller cannot remove listeners from an IPv6 instance; use an IPv4 one".into());
    }
    Ok(())
}

/// The API refuses a value that starts like one of its own, as a pool's name may.
fn tag_value(value: &str) -> String {
    let is_reserved = value.starts_with("aliyun") || value.starts_with("acs:");
    if is_reserved { format!("pool-{value}") } else { value.into() }
}

/// Writes nested values as the query wants them, such as `Tag.1.Key`.
fn flatten(name: &str, value: Value, query: &mut BTreeMap<String, String>) {
    let within = |part: String| if name.is_empty() { part } else { format!("{name}.{part}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.into_iter().for_each(|(key, field)| flatten(&within(key), field, query)),
        Value::Array(items) => (1..).zip(items).for_each(|(n, item)| flatten(&within(format!("{n}")), item, query)),
        Value::String(text) => {
            query.insert(name.into(), text);
        }
        other => {
            query.insert(name.into(), other.to_string());
        }
    }
}
