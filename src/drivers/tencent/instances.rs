//! Finding, ordering and deleting CLB instances.

use berth_actors::model::Attributes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Task;
use super::{Clb, Owner};
use crate::drivers::cloud_common::instance::{ID_TAG, Instance, Orders, Tag, check_vacant};
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::{Cloud, Error, Fate, Marks, Result};

const ADOPT_BY_NAME: &str = "AdoptByName";
const NAME: &str = "LoadBalancerName";
const NETWORK: &str = "LoadBalancerType";
/// Each order that the cloud takes and then fails to deliver spends one token.
const MAX_TOKENS: usize = 100;
const FIELDS: Fields = Fields {
    texts: "AddressIPVersion BandwidthPackageId BandwidthpkgSubType ClusterTag Egress EipAddressId InternetAccessible \
        InternetChargeType LBChargeType LoadBalancerName LoadBalancerType MasterZoneId SlaType SlaveZoneId SubnetId \
        TagKey Tags TagValue Vip VipIsp VpcId ZoneId",
    numbers: "Forward InternetMaxBandwidthOut Period ProjectId",
    flags: "AdoptByName DynamicVip LoadBalancerPassToTarget SnatPro",
    ignored: "region ClientToken Number",
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LoadBalancer {
    load_balancer_id: String,
    load_balancer_name: String,
    load_balancer_type: String,
    load_balancer_vips: Vec<String>,
    load_balancer_domain: String,
    #[serde(rename = "AddressIPv6")]
    address_ipv6: String,
    #[serde(rename = "IPv6Mode")]
    ipv6_mode: String,
    status: u8,
    isolation: u8,
    is_block: bool,
    tags: Vec<Tag>,
    pub vpc_id: String,
}

impl LoadBalancer {
    /// Any other instance, also one that translates from IPv6, reaches its targets over IPv4.
    pub fn has_ipv6_targets(&self) -> bool {
        self.ipv6_mode.eq_ignore_ascii_case("IPv6FullChain")
    }
}

impl Instance for LoadBalancer {
    fn id(&self) -> &str {
        &self.load_balancer_id
    }

    /// The domain comes first, since the VIPs behind it change.
    fn address(&self) -> Option<String> {
        let mut all =
            [&self.load_balancer_domain].into_iter().chain(&self.load_balancer_vips).chain([&self.address_ipv6]);
        all.find(|address| !address.is_empty()).cloned()
    }

    fn is_ready(&self) -> bool {
        self.status == 1 && self.address().is_some()
    }

    fn carries(&self, marks: &Marks) -> bool {
        marks.are_among(&self.tags)
    }

    fn stoppage(&self) -> Option<String> {
        (self.isolation == 1).then(|| "isolated".into()).or_else(|| self.is_block.then(|| "blocked".into()))
    }
}

impl Cloud for Clb {
    type Instance = LoadBalancer;
    const NAME: &str = "Tencent Cloud";
    const HAS_TOKENS: bool = true;

    fn orders(&self) -> &Orders {
        &self.orders
    }

    async fn get(&self, id: &str) -> Result<Option<LoadBalancer>> {
        match self.describe_instances::<LoadBalancer>(json!({"LoadBalancerIds": [id]})).await {
            Err(error) if error.is("InvalidParameter.LBIdNotFound") => Ok(None),
            found => Ok(found?.into_iter().find(|found| found.id() == id)),
        }
    }

    async fn search(&self, marks: &Marks) -> Result<Vec<LoadBalancer>> {
        self.describe_instances(json!({"Filters": [{"Name": format!("tag:{ID_TAG}"), "Values": [marks.id]}]})).await
    }

    async fn order(&self, mut request: Object, marks: &Marks) -> Result<String> {
        const ACTION: &str = "CreateLoadBalancer";
        append(&mut request, "Tags", marks.tags().map(|(key, value)| json!({"TagKey": key, "TagValue": value})))?;
        let mut request = Value::from(request);
        for generation in 0..MAX_TOKENS {
            request["ClientToken"] = format!("{}-{generation}", marks.token()).into();
            let mut order = match self.call::<Task>(ACTION, &request).await {
                Err(error) if error.is("InvalidParameter.ClientTokenLimitExceeded") => continue,
                order => order?,
            };
            if order.load_balancer_ids.is_empty() {
                order = self.finish(ACTION, json!({"DealName": order.deal_name})).await?;
            }
            return order.load_balancer_ids.pop().ok_or_else(|| Error::unanswered(ACTION, "the order has no instance"));
        }
        Err(format!("Tencent Cloud has failed to deliver {MAX_TOKENS} orders for this balancer").into())
    }
}

impl Clb {
    /// Creates the instance that `parameters` asks for, or adopts it by name. Returns its handle.
    pub async fn provide(&self, parameters: &str, marks: &Marks) -> Result<Attributes> {
        let mut request = FIELDS.read(parameters)?;
        let network = request.get(NETWORK).and_then(Value::as_str).map(str::to_uppercase);
        let network = network.ok_or("creating an instance needs LoadBalancerType: OPEN or INTERNAL")?;
        request.insert(NETWORK.into(), network.as_str().into());
        request.entry("Forward").or_insert(1.into());
        if request.remove(ADOPT_BY_NAME) != Some(true.into()) {
            request.insert(NAME.into(), marks.name(request.get(NAME)).into());
            return self.handle_of(&self.create(request, marks).await?).await;
        }
        let name = request.get(NAME).and_then(Value::as_str).ok_or("AdoptByName needs a LoadBalancerName")?;
        match self.named_on(name, &network).await? {
            None => self.handle_of(&self.create(request, marks).await?).await,
            Some(found) if found.is_ready() => self.handle_of(&found).await,
            Some(_) => Err(Error::Running(format!("Tencent Cloud is still creating {name}"))),
        }
    }

    pub async fn id_by_name(&self, name: &str, network: &str) -> Result<Option<String>> {
        Ok(self.named_on(name, network).await?.map(|found| found.load_balancer_id))
    }

    async fn named_on(&self, name: &str, network: &str) -> Result<Option<LoadBalancer>> {
        match self.named(name).await? {
            Some(LoadBalancer { load_balancer_type: found, .. }) if found != network => {
                Err(format!("the instance named {name} has the network type {found}, not {network}").into())
            }
            found => Ok(found),
        }
    }

    /// The API's own filter matches any part of a name.
    pub(super) async fn named(&self, name: &str) -> Result<Option<LoadBalancer>> {
        let mut found = self.describe_instances::<LoadBalancer>(json!({NAME: name})).await?;
        found.retain(|found| found.load_balancer_name == name);
        if found.len() > 1 {
            return Err(format!("{} instances are named {name}: use an id", found.len()).into());
        }
        Ok(found.pop())
    }

    async fn handle_of(&self, instance: &LoadBalancer) -> Result<Attributes> {
        let mut handle = instance.handle();
        handle.extend(self.address_of(instance).await?.map(|address| ("address".into(), address)));
        Ok(handle)
    }

    pub async fn address(&self, id: &str) -> Result<Option<String>> {
        self.address_of(&self.require(id).await?).await
    }

    /// A private instance may have a public IP bound to it, which only the VPC API knows of.
    pub(super) async fn address_of(&self, instance: &LoadBalancer) -> Result<Option<String>> {
        if instance.load_balancer_type != "INTERNAL" || !instance.load_balancer_domain.is_empty() {
            return Ok(instance.address());
        }
        let filter = json!({"Filters": [{"Name": "instance-id", "Values": [instance.id()]}]});
        match self.call_vpc::<Value>("DescribeAddresses", &filter).await {
            Ok(found) => Ok(found["AddressSet"][0]["AddressIp"].as_str().map(str::to_owned).or(instance.address())),
            // A pool whose instances have no public IP needs neither that right nor a way to that API.
            Err(error @ (Error::Refused { .. } | Error::Failed(_))) if !error.is("RequestLimitExceeded") => {
                tracing::warn!(id = instance.id(), %error, "cannot look for a public IP; using the private one");
                Ok(instance.address())
            }
            Err(error) => Err(error),
        }
    }

    /// Deletes the instance that was made with `marks`, unless others have listeners on it.
    pub async fn remove(&self, id: Option<&str>, marks: &Marks) -> Result<Fate> {
        let instance = match self.doomed(id, marks).await? {
            Ok(instance) => instance,
            Err(fate) => return Ok(fate),
        };
        if instance.status != 1 {
            return Err(Error::Running(format!("{} is still being created", instance.id())));
        }
        let (listeners, owner) = (self.listeners(instance.id()).await?, Owner::new(&marks.cluster));
        let foreign = listeners.iter().filter(|listener| owner.record_of(listener).is_none());
        check_vacant(instance.id(), foreign.map(|listener| listener.port))?;
        match self.write("DeleteLoadBalancer", json!({"LoadBalancerIds": [instance.id()]})).await {
            Err(error) if !error.is("InvalidParameter.LBIdNotFound") => Err(error),
            _ => Ok(Fate::Deleted),
        }
    }
}
