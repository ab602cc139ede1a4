//! Tencent's writes to listeners, rules and targets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::super::exchange::{Refusal, Reply, items, require, text};
use super::super::state::Rule;
use super::super::{Account, Listener, Target};
use super::INVALID;

pub fn apply(account: &mut Account, listeners: &mut Vec<Listener>, action: &str, request: &Value) -> Reply {
    match action {
        "CreateListener" => return create_listeners(account, listeners, request),
        "CreateRule" => return create_rules(account, listener(listeners, request)?, request),
        "BatchRegisterTargets" | "BatchDeregisterTargets" => return batch(account, listeners, action, request),
        "DeleteListener" => {
            let id = listener(listeners, request)?.id.clone();
            listeners.retain(|listener| listener.id != id);
        }
        "DeleteLoadBalancerListeners" => {
            let ids = items(&request["ListenerIds"]);
            require(ids.len() <= 20, INVALID, "at most 20 listeners")?;
            listeners.retain(|listener| !ids.is_empty() && !ids.contains(&json!(listener.id)));
        }
        "ModifyListener" => {
            let listener = listener(listeners, request)?;
            check_settings(request, false)?;
            listener.name = request["ListenerName"].as_str().unwrap_or(&listener.name).into();
            merge(&mut listener.settings, request);
        }
        "ModifyRule" => {
            check_settings(request, true)?;
            merge(&mut rule(listener(listeners, request)?, &request["LocationId"])?.settings, request);
        }
        "ModifyDomainAttributes" => {
            let rules = listener(listeners, request)?.rules.iter_mut().filter(|rule| request["Domain"] == rule.domain);
            rules.for_each(|rule| rule.settings["Certificate"] = request["Certificate"].clone());
        }
        "DeleteRule" => delete_rules(listener(listeners, request)?, request)?,
        "BatchModifyTargetWeight" => {
            require(items(&request["ModifyList"]).len() <= 100, INVALID, "at most 100 entries")?;
            for entry in items(&request["ModifyList"]) {
                for named in items(&entry["Targets"]) {
                    let target = targets(listeners, entry)?.iter_mut().find(|target| is(target, named));
                    target.ok_or(Refusal::new(INVALID, "no such target"))?.weight = weight(entry)?;
                }
            }
        }
        _ => return Err(Refusal::new("InvalidAction", "no such action")),
    }
    Ok(json!({}))
}

fn merge(settings: &mut Value, request: &Value) {
    request.as_object().into_iter().flatten().for_each(|(key, value)| settings[key] = value.clone());
}

fn listener<'a>(listeners: &'a mut [Listener], request: &Value) -> Reply<&'a mut Listener> {
    let found = listeners.iter_mut().find(|listener| request["ListenerId"] == listener.id);
    found.ok_or(Refusal::new("InvalidParameter.ListenerIdNotFound", "no such listener"))
}

fn rule<'a>(listener: &'a mut Listener, id: &Value) -> Reply<&'a mut Rule> {
    let found = listener.rules.iter_mut().find(|rule| *id == rule.id);
    found.ok_or(Refusal::new("InvalidParameter.LocationNotFound", "no such rule"))
}

fn targets<'a>(listeners: &'a mut [Listener], request: &Value) -> Reply<&'a mut Vec<Target>> {
    let listener = listener(listeners, request)?;
    Ok(if listener.protocol.starts_with("HTTP") {
        &mut rule(listener, &request["LocationId"])?.targets
    } else {
        &mut listener.targets
    })
}

fn check_settings(request: &Value, is_rule: bool) -> Reply<()> {
    let within =
        |value: &Value, low, high| value.is_null() || value.as_u64().is_some_and(|it| (low..=high).contains(&it));
    let (health, session) = (&request["HealthCheck"], &request["SessionExpireTime"]);
    let is_valid = (session == 0 || within(session, 30, if is_rule { 86_400 } else { 3600 }))
        && (is_rule || request["Scheduler"] != "IP_HASH")
        && within(&health["TimeOut"], 2, 60)
        && within(&health["IntervalTime"], health["TimeOut"].as_u64().unwrap_or(2) + 1, 300)
        && within(&health["HealthNum"], 2, 10)
        && within(&health["UnHealthNum"], 2, 10)
        && within(&health["HttpCode"], 1, 31);
    require(is_valid, INVALID, "a setting is out of range")
}

fn create_listeners(account: &mut Account, listeners: &mut Vec<Listener>, request: &Value) -> Reply {
    let (ports, protocol) = (items(&request["Ports"]), text(&request["Protocol"]));
    require((1..=49).contains(&ports.len()), INVALID, "from 1 to 49 ports")?;
    require(listeners.len() + ports.len() <= account.limits.listeners, "LimitExceeded", "too many listeners")?;
    let has_certificate = request["SniSwitch"] == 1 || request["Certificate"].is_object();
    require(protocol != "HTTPS" || has_certificate, INVALID, "HTTPS needs SNI or a certificate")?;
    check_settings(request, false)?;
    let mut ids = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let (port, name) = (port.as_u64().unwrap() as u16, text(&request["ListenerNames"][index]));
        let is_name = name.len() <= 80 && name.chars().all(|char| char.is_alphanumeric() || "-_".contains(char));
        require(is_name, INVALID, "a name is not allowed")?;
        let clashes = |other: &Listener| other.port == port && (other.protocol == "UDP") == (protocol == "UDP");
        require(port != 843 && !listeners.iter().any(clashes), "InvalidParameter.PortCheckFailed", "a port is taken")?;
        let (id, name, protocol, settings) = (account.new_id("lbl"), name.into(), protocol.into(), request.clone());
        ids.push(id.clone());
        listeners.push(Listener { id, name, protocol, port, settings, ..Listener::default() });
    }
    Ok(json!({"ListenerIds": ids}))
}

fn create_rules(account: &mut Account, listener: &mut Listener, request: &Value) -> Reply {
    require(listener.protocol.starts_with("HTTP"), INVALID, "only HTTP and HTTPS have rules")?;
    let mut ids = Vec::new();
    for wanted in items(&request["Rules"]) {
        check_settings(wanted, true)?;
        let (domain, url) = (text(&wanted["Domain"]).to_owned(), text(&wanted["Url"]).to_owned());
        require((1..=80).contains(&domain.len()) && (1..=200).contains(&url.len()), INVALID, "bad domain or url")?;
        require(listener.rules.len() < account.limits.rules, "LimitExceeded", "too many rules")?;
        require(
            listener.rules.iter().all(|rule| rule.domain != domain || rule.url != url),
            INVALID,
            "the rule exists",
        )?;
        let mut settings = wanted.clone();
        if let Some(sibling) = listener.rules.iter().find(|rule| rule.domain == domain) {
            settings["Certificate"] = sibling.settings["Certificate"].clone();
        }
        let needs_certificate = listener.settings["SniSwitch"] == 1;
        require(settings["Certificate"].is_object() == needs_certificate, INVALID, "certificates go with SNI")?;
        let id = account.new_id("loc");
        ids.push(id.clone());
        listener.rules.push(Rule { id, domain, url, settings, targets: Vec::new() });
    }
    Ok(json!({"LocationIds": ids}))
}

/// The first rule's domain is the default one.
fn delete_rules(listener: &mut Listener, request: &Value) -> Reply<()> {
    items(&request["LocationIds"]).iter().try_for_each(|id| rule(listener, id).map(drop))?;
    let default = request["NewDefaultServerDomain"].as_str().unwrap_or(&listener.rules[0].domain).to_owned();
    listener.rules.retain(|rule| !items(&request["LocationIds"]).contains(&json!(rule.id)));
    listener.rules.sort_by_key(|rule| rule.domain != default);
    require(listener.rules.first().is_none_or(|rule| rule.domain == default), INVALID, "a default domain is required")
}

fn is(target: &Target, named: &Value) -> bool {
    let is_host = target.machine.as_ref().map_or(named["EniIp"] == target.ip, |id| named["InstanceId"] == *id);
    is_host && named["Port"] == target.port
}

fn weight(request: &Value) -> Reply<u8> {
    let weight = request["Weight"].as_u64().unwrap_or(10);
    require(weight <= 100, INVALID, "a weight is at most 100").map(|()| weight as u8)
}

/// One bad target fails all of its listener, inside a reply of success. An IP in 192.0.2.0/24 is
/// bad, since it is in no VPC.
fn batch(account: &Account, listeners: &mut [Listener], action: &str, request: &Value) -> Reply {
    let entries = items(&request["Targets"]);
    require((1..=500).contains(&entries.len()), INVALID, "from 1 to 500 targets")?;
    let (before, mut failed) = (listeners.to_vec(), BTreeSet::new());
    for entry in entries {
        require(entry["EniIp"].is_null() != entry["InstanceId"].is_null(), INVALID, "give EniIp or InstanceId")?;
        let targets = targets(listeners, entry)?;
        let machine = entry["InstanceId"].as_str().map(str::to_owned);
        let of_machine = || account.machines.iter().find(|(_, id)| machine.as_ref() == Some(id)).map(|(ip, _)| &**ip);
        let ip = entry["EniIp"].as_str().or_else(of_machine).filter(|ip| !ip.starts_with("192.0.2."));
        let has_room = entry["LocationId"].is_null() || targets.len() < account.limits.targets_per_rule;
        match (action, targets.iter().position(|target| is(target, entry)), ip) {
            ("BatchDeregisterTargets", Some(index), _) => drop(targets.remove(index)),
            ("BatchRegisterTargets", None, Some(ip)) if has_room => {
                let port = entry["Port"].as_u64().unwrap() as u16;
                targets.push(Target { ip: ip.into(), port, weight: weight(entry)?, machine });
            }
            _ => drop(failed.insert(text(&entry["ListenerId"]))),
        }
    }
    for (listener, before) in listeners.iter_mut().zip(before).filter(|(_, before)| failed.contains(&*before.id)) {
        *listener = before;
    }
    Ok(json!({"FailListenerIdSet": failed}))
}
