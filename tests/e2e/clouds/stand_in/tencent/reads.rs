//! Tencent's listings. Like the real ones, they write `null` for what is empty.

use serde_json::{Value, json};

use super::super::exchange::{Refusal, Reply, items, require, text};
use super::super::{Account, Instance, Target};
use super::INVALID;
use crate::clouds::stand_in::state::clock;

fn or_null(list: impl Iterator<Item = Value>) -> Value {
    Some(list.collect::<Vec<_>>()).filter(|list| !list.is_empty()).into()
}

pub fn instances(account: &Account, request: &Value) -> Reply {
    let (ids, limit) = (items(&request["LoadBalancerIds"]), request["Limit"].as_u64().unwrap_or(20) as usize);
    require(ids.len() <= 20 && limit <= 100, INVALID, "too many ids, or too large a page")?;
    let matches = |instance: &&Instance| {
        let has_tag = |filter: &Value| {
            let value = text(&filter["Name"]).strip_prefix("tag:").and_then(|key| instance.tags.get(key));
            value.is_some_and(|value| items(&filter["Values"]).contains(&json!(value)))
        };
        (ids.is_empty() || ids.contains(&json!(instance.id)))
            && instance.name.contains(text(&request["LoadBalancerName"]))
            && items(&request["Filters"]).iter().all(has_tag)
    };
    let found: Vec<_> = account.instances.iter().filter(matches).collect();
    let page = found.iter().skip(request["Offset"].as_u64().unwrap_or(0) as usize).take(limit.min(account.limits.page));
    let page = page.map(|instance| {
        let has_domain = instance.request["DynamicVip"] == true;
        let ipv6_mode = instance.request["AddressIPVersion"].as_str().filter(|version| version.starts_with("IPv6"));
        json!({
            "LoadBalancerId": instance.id,
            "LoadBalancerName": instance.name,
            "LoadBalancerType": if instance.is_public { "OPEN" } else { "INTERNAL" },
            "LoadBalancerVips": instance.is_ready().then_some([&instance.address]),
            "LoadBalancerDomain": has_domain.then(|| format!("{}.clb.example", instance.id)),
            "AddressIPv6": null,
            "IPv6Mode": ipv6_mode,
            "Isolation": u8::from(instance.is_locked),
            "Status": u8::from(instance.is_ready()),
            "VpcId": instance.request["VpcId"].as_str().unwrap_or("vpc-default"),
            "Tags": or_null(instance.tags.iter().map(|(key, value)| json!({"TagKey": key, "TagValue": value}))),
        })
    });
    Ok(json!({"TotalCount": found.len(), "LoadBalancerSet": or_null(page)}))
}

pub fn machines(account: &Account, request: &Value) -> Reply {
    let filter = items(&request["Filters"]).iter().find(|filter| filter["Name"] == "private-ip-address");
    let ips = filter.map_or(&[][..], |filter| items(&filter["Values"]));
    require((1..=5).contains(&ips.len()), "InvalidFilterValue.LimitExceeded", "a filter takes 5 values")?;
    let describe = |ip| Some(json!({"InstanceId": account.machines.get(text(ip))?, "PrivateIpAddresses": [ip]}));
    Ok(json!({"InstanceSet": or_null(ips.iter().filter_map(describe))}))
}

pub fn public_ips(account: &Account, request: &Value) -> Value {
    let filter = items(&request["Filters"]).iter().find(|filter| filter["Name"] == "instance-id");
    let is_named = |it: &&Instance| filter.is_none_or(|filter| items(&filter["Values"]).contains(&json!(it.id)));
    let describe = |instance: &Instance| {
        Some(json!({"InstanceId": instance.id, "AddressIp": account.public_ips[instance.public_ip.as_ref()?]}))
    };
    json!({"AddressSet": or_null(account.instances.iter().filter(is_named).filter_map(describe))})
}

pub fn task(account: &Account, request: &Value) -> Reply {
    let task = account.tasks.get(text(request.get("TaskId").unwrap_or(&request["DealName"])));
    Ok(match task.ok_or(Refusal::new("InvalidParameter", "no such task"))? {
        task if task.ends > clock() => json!({"Status": 2, "LoadBalancerIds": null}),
        task if task.fails => json!({"Status": 1, "Message": "the task failed"}),
        task => json!({"Status": 0, "LoadBalancerIds": [task.instance], "Message": null}),
    })
}

/// An uploaded certificate is known by an id from then on.
fn certificate(settings: &Value) -> Value {
    let given = &settings["Certificate"];
    let id = given["CertId"].as_str().unwrap_or("uploaded");
    given.is_object().then(|| json!({"SSLMode": given["SSLMode"], "CertId": id, "CertCaId": given["CertCaId"]})).into()
}

pub fn listeners(instance: &Instance) -> Value {
    let listeners = instance.listeners.iter().map(|listener| {
        let rules = listener.rules.iter().map(|rule| {
            json!({
                "LocationId": rule.id,
                "Domain": rule.domain,
                "Url": rule.url,
                "DefaultServer": rule.domain == listener.rules[0].domain,
                "Certificate": certificate(&rule.settings),
            })
        });
        json!({
            "ListenerId": listener.id,
            "ListenerName": listener.name,
            "Protocol": listener.protocol,
            "Port": listener.port,
            "EndPort": listener.settings["EndPort"],
            "SniSwitch": listener.settings["SniSwitch"],
            "IdleConnectTimeout": listener.settings["IdleConnectTimeout"],
            "Certificate": certificate(&listener.settings),
            "Rules": or_null(rules),
        })
    });
    json!({"Listeners": or_null(listeners)})
}

pub fn targets(instance: &Instance) -> Value {
    let describe = |targets: &[Target]| {
        or_null(targets.iter().map(|target| {
            json!({
                "Type": if target.machine.is_some() { "CVM" } else { "ENI" },
                "InstanceId": target.machine.as_deref().unwrap_or("eni-00000001"),
                "PrivateIpAddresses": [target.ip],
                "Port": target.port,
                "Weight": target.weight,
            })
        }))
    };
    let listeners = instance.listeners.iter().map(|listener| {
        let rules =
            listener.rules.iter().map(|rule| json!({"LocationId": rule.id, "Targets": describe(&rule.targets)}));
        json!({"ListenerId": listener.id, "Targets": describe(&listener.targets), "Rules": or_null(rules)})
    });
    json!({"Listeners": or_null(listeners)})
}
