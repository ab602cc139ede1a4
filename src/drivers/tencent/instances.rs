//! Check, ordering and deleting CLB instances.

use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Task;
use super::{Clb, Owner};
use crate::drivers::cloud_common::instance::check_vacant;
use crate::drivers::cloud_common::marks::{ID_TAG, Marking, Tag};
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::{Cloud, Deletion, Error, Instance, Marks, Orders, Result, cloud};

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

    /// The domain comes first, since the VIPs behind it change.
    fn address(&self) -> Option<String> {
        let mut all =
            [&self.load_balancer_domain].into_iter().chain(&self.load_balancer_vips).chain([&self.address_ipv6]);
        all.find(|address| !address.is_empty()).cloned()
    }

    fn stoppage(&self) -> Option<&'static str> {
        if self.isolation == 1 {
            Some("isolated")
        } else if self.is_block {
            Some("blocked")
        } else {
            None
        }
    }
}

impl From<LoadBalancer> for Instance<LoadBalancer> {
    fn from(mut listed: LoadBalancer) -> Self {
        let address = listed.address();
        Self {
            id: listed.load_balancer_id.clone(),
            is_ready: listed.status == 1 && address.is_some(),
            address,
            stoppage: listed.stoppage().map(str::to_owned),
            marking: Marking::Tags(std::mem::take(&mut listed.tags)),
            details: listed,
        }
    }
}

impl Cloud for Clb {
    type Details = LoadBalancer;
    const NAME: &str = "Tencent Cloud";
    const HAS_TOKENS: bool = true;

    fn orders(&self) -> &Orders {
        &self.orders
    }

    async fn get(&self, id: &str) -> Result<Option<Instance<LoadBalancer>>> {
        match self.instances(json!({"LoadBalancerIds": [id]})).await {
            Err(error) if error.is("InvalidParameter.LBIdNotFound") => Ok(None),
            found => Ok(found?.into_iter().find(|found| found.id == id)),
        }
    }

    async fn search(&self, marks: &Marks) -> Result<Vec<Instance<LoadBalancer>>> {
        self.instances(json!({"Filters": [{"Name": format!("tag:{ID_TAG}"), "Values": [marks.id]}]})).await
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
    async fn instances(&self, filter: Value) -> Result<Vec<Instance<LoadBalancer>>> {
        let listed = self.describe_instances::<LoadBalancer>(filter).await?;
        Ok(listed.into_iter().map(Instance::from).collect())
    }

    /// Creates the instance that `parameters` asks for, or adopts it by name.
    pub async fn provide(&self, parameters: &str, marks: &Marks) -> Result<Instance<LoadBalancer>> {
        let mut request = FIELDS.read(parameters)?;
        let network = request.get(NETWORK).and_then(Value::as_str).map(str::to_uppercase);
        let network = network.ok_or("creating an instance needs LoadBalancerType: OPEN or INTERNAL")?;
        request.insert(NETWORK.into(), network.as_str().into());
        request.entry("Forward").or_insert(1.into());
        if request.remove(ADOPT_BY_NAME) != Some(true.into()) {
            request.insert(NAME.into(), marks.name(request.get(NAME)).into());
            return self.with_public_address(cloud::create(self, request, marks).await?).await;
        }
        let name = request.get(NAME).and_then(Value::as_str).ok_or("AdoptByName needs a LoadBalancerName")?;
        match self.named_on(name, &network).await? {
            None => self.with_public_address(cloud::create(self, request, marks).await?).await,
            Some(found) if found.is_ready => self.with_public_address(found).await,
            Some(_) => Err(Error::Running(format!("Tencent Cloud is still creating {name}"))),
        }
    }

    pub async fn id_by_name(&self, name: &str, network: &str) -> Result<Option<String>> {
        Ok(self.named_on(name, network).await?.map(|found| found.id))
    }

    async fn named_on(&self, name: &str, network: &str) -> Result<Option<Instance<LoadBalancer>>> {
        match self.named(name).await? {
            Some(instance) if instance.details.load_balancer_type != network => {
                let found = instance.details.load_balancer_type;
                Err(format!("the instance named {name} has the network type {found}, not {network}").into())
            }
            found => Ok(found),
        }
    }

    /// The API's own filter matches any part of a name.
    pub(super) async fn named(&self, name: &str) -> Result<Option<Instance<LoadBalancer>>> {
        let mut found = self.instances(json!({NAME: name})).await?;
        found.retain(|found| found.details.load_balancer_name == name);
        if found.len() > 1 {
            return Err(format!("{} instances are named {name}: use an id", found.len()).into());
        }
        Ok(found.pop())
    }

    async fn with_public_address(&self, instance: Instance<LoadBalancer>) -> Result<Instance<LoadBalancer>> {
        let address = self.address_of(&instance, None).await?;
        Ok(Instance { address, ..instance })
    }

    pub async fn address(&self, id: &str, published: Option<&str>) -> Result<Option<String>> {
        self.address_of(&cloud::require(self, id).await?, published).await
    }

    /// A private instance may have a public IP bound to it, which only the VPC API knows of. So only an answer
    /// from that API replaces a public IP that has been `published`.
    pub(super) async fn address_of(
        &self,
        instance: &Instance<LoadBalancer>,
        published: Option<&str>,
    ) -> Result<Option<String>> {
        if instance.details.load_balancer_type != "INTERNAL" || !instance.details.load_balancer_domain.is_empty() {
            return Ok(instance.address.clone());
        }
        let filter = json!({"Filters": [{"Name": "instance-id", "Values": [instance.id]}]});
        match self.call_vpc::<Value>("DescribeAddresses", &filter).await {
            Ok(found) => {
                Ok(found["AddressSet"][0]["AddressIp"].as_str().map(str::to_owned).or(instance.address.clone()))
            }
            // A pool whose instances have no public IP needs neither that right nor a way to that API.
            Err(error @ (Error::Refused { .. } | Error::Failed(_))) if !error.is("RequestLimitExceeded") => {
                let public = published.filter(|address| is_public_ip(address));
                let address = public.map(str::to_owned).or(instance.address.clone());
                tracing::warn!(id = instance.id.as_str(), address, %error, "cannot look for a public IP");
                Ok(address)
            }
            Err(error) => Err(error),
        }
    }

    /// Deletes the instance that was made with `marks`, unless others have listeners on it.
    pub async fn remove(&self, id: Option<&str>, marks: &Marks) -> Result<Deletion> {
        let instance = match cloud::find_deletable(self, id, marks).await? {
            Ok(instance) => instance,
            Err(deletion) => return Ok(deletion),
        };
        if instance.details.status != 1 {
            return Err(Error::Running(format!("{} is still being created", instance.id)));
        }
        let listeners = self.listeners(&instance.id).await?;
        let owner = Owner::new(&marks.cluster);
        let foreign = listeners.iter().filter(|listener| owner.record_of(listener).is_none());
        check_vacant(&instance.id, foreign.map(|listener| listener.port))?;
        match self.write("DeleteLoadBalancer", json!({"LoadBalancerIds": [instance.id]})).await {
            Err(error) if !error.is("InvalidParameter.LBIdNotFound") => Err(error),
            _ => Ok(Deletion::Done),
        }
    }
}

fn is_public_ip(address: &str) -> bool {
    address.parse::<Ipv4Addr>().is_ok_and(|ip| !ip.is_private())
}
