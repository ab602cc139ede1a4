//! A stand-in for a cloud's own controller. It acts only when a test lets it, so its delay is the test's to choose.

use std::collections::BTreeSet;

use super::stand_in::{Cloud, StandIn};
use crate::support::{Cluster, Result, Value};

/// The annotation that names an instance, and the one without which the controller makes no listener.
fn annotations(cloud: Cloud) -> (&'static str, (&'static str, &'static str)) {
    match cloud {
        Cloud::Tencent => {
            ("service.kubernetes.io/tke-existed-lbid", ("service.kubernetes.io/qcloud-share-existed-lb", "true"))
        }
        Cloud::Alibaba => (
            "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id",
            ("service.beta.kubernetes.io/alibaba-cloud-loadbalancer-force-override-listeners", "true"),
        ),
        Cloud::Huawei => ("kubernetes.io/elb.id", ("kubernetes.io/elb.class", "union")),
    }
}

/// Gives each instance the listeners that Services ask for. Returns those of all, as `PORT/PROTOCOL`.
pub async fn reconcile(cluster: &Cluster, cloud: &StandIn) -> Result<Vec<String>> {
    let (id_key, (key, value)) = annotations(cloud.cloud);
    let services = cluster.list("services").await?;
    let (mut account, mut all) = (cloud.account(), BTreeSet::new());
    account.instances.iter_mut().for_each(|instance| instance.listeners.retain(|found| found.name != "controller"));
    for service in &services {
        let (given, spec) = (&service["metadata"]["annotations"], &service["spec"]);
        let is_served = spec["type"] == "LoadBalancer" && spec["loadBalancerClass"].is_null() && given[key] == value;
        let Some(id) = given[id_key].as_str().filter(|_| is_served) else { continue };
        for port in spec["ports"].as_array().unwrap() {
            let (protocol, number) = (port["protocol"].as_str().unwrap(), port["port"].as_u64().unwrap() as u16);
            assert_ne!(port["nodePort"], Value::Null);
            assert!(account.instance(id).listener(protocol, number).is_none(), "{number}/{protocol} is taken on {id}");
            account.add_listener(id, protocol, number).name = "controller".into();
            all.insert((number, protocol));
        }
    }
    Ok(all.into_iter().map(|(number, protocol)| format!("{number}/{protocol}")).collect())
}
