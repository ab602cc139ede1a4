//! Finding, ordering and deleting CLB instances.

use berth_actors::model::Attributes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Task;
use super::{Clb, Owner};
use crate::drivers::cloud_common::instance::{ID_TAG, Instance, Orders, Tag, check_vacant};
use crate::drivers::cloud_common::parameters::{Fields, Object, append};
use crate::drivers::cloud_common::{Cloud, Error, Marks, Result};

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
    status: u8,
    tags: Vec<Tag>,
    pub vpc_id: String,
}

impl Instance for LoadBalancer {
    fn id(&self) -> &str {
        &self.load_balancer_id
    }

    fn address(&self) -> Option<String> {
        let others = [&self.address_ipv6, &self.load_balancer_domain];
        self.load_balancer_vips.iter().chain(others).find(|address| !address.is_empty()).cloned()
    }

    fn is_ready(&self) -> bool {
        self.status == 1 && self.address().is_some()
    }

    fn carries(&self, marks: &Marks) -> bool {
        marks.are_among(&self.tags)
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
            return Ok(self.create(request, marks).await?.handle());
        }
        let name = request.get(NAME).and_then(Value::as_str).ok_or("AdoptByName needs a LoadBalancerName")?;
        match self.named_on(name, &network).await? {
            None => Ok(self.create(request, marks).await?.handle()),
            Some(found) if found.is_ready() => Ok(found.handle()),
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

    pub async fn address(&self, id: &str) -> Result<Option<String>> {
        Ok(self.require(id).await?.address())
    }

    /// Deletes the instance that was made with `marks`, unless others have listeners on it.
    pub async fn remove(&self, id: Option<&str>, marks: &Marks) -> Result<()> {
        let Some(instance) = self.doomed(id, marks).await? else { return Ok(()) };
        if instance.status != 1 {
            return Err(Error::Running(format!("{} is still being created", instance.id())));
        }
        let (listeners, owner) = (self.listeners(instance.id()).await?, Owner::new(&marks.cluster));
        let foreign = listeners.iter().filter(|listener| owner.record_of(listener).is_none());
        check_vacant(instance.id(), foreign.map(|listener| listener.port))?;
        match self.write("DeleteLoadBalancer", json!({"LoadBalancerIds": [instance.id()]})).await {
            Err(error) if !error.is("InvalidParameter.LBIdNotFound") => Err(error),
            _ => Ok(()),
        }
    }
}
