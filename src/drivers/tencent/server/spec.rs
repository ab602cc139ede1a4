//! The keys of `lbSpec` and `lbInfo`.

use std::sync::Arc;

use berth_actors::model::{ListenerKey, Route};
use serde_json::Value;

use crate::drivers::cloud_common::Result;
use crate::drivers::tencent::Handle;
use crate::hooks::server::Map;

/// In the `lbInfo` of the record that paid for an instance, and of no other.
pub const CREATION: &str = "creationID";

pub fn field<'a>(map: &'a Map, key: &str) -> Option<&'a str> {
    map.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
}

pub fn instance(map: &Map) -> Option<&str> {
    field(map, "loadBalancerID").or(field(map, "id"))
}

/// `None` if the map names a whole instance.
pub fn listener(map: &Map) -> Result<Option<ListenerKey>> {
    let [port, protocol, domain, url] =
        ["listenerPort", "listenerProtocol", "domain", "url"].map(|key| field(map, key));
    if [port, protocol, domain, url] == [None; 4] {
        return Ok(None);
    }
    let port = port.and_then(|port| port.parse().ok()).filter(|port| *port != 0);
    let port = port.ok_or("listenerPort must be a number from 1 to 65535")?;
    let protocol = protocol.and_then(|name| name.parse().ok());
    let protocol = protocol.ok_or("listenerProtocol must be TCP, UDP, HTTP or HTTPS")?;
    if domain.is_none() && url.is_some() {
        return Err("url needs a domain".into());
    }
    let route = domain.map(|host| Arc::new(Route { host: host.into(), path: url.unwrap_or("/").into() }));
    Ok(Some(ListenerKey { port, protocol, route }))
}

pub fn handle(map: &Map) -> Option<Handle> {
    Some(Handle { listener: field(map, "listenerID")?.into(), location: field(map, "locationID").map(Into::into) })
}

pub fn listener_info(instance: &str, key: &ListenerKey, handle: Handle) -> Map {
    let fields = [
        ("loadBalancerID", Some(instance.into())),
        ("listenerPort", Some(key.port.to_string())),
        ("listenerProtocol", Some(key.protocol.to_string())),
        ("domain", key.route.as_ref().map(|route| route.host.clone())),
        ("url", key.route.as_ref().map(|route| route.path.clone())),
        ("listenerID", Some(handle.listener)),
        ("locationID", handle.location),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

/// The request for a new instance: LBCF's three keys, and any capitalised key as CLB's own.
pub fn creation(spec: &Map) -> Result<String> {
    if !spec.keys().any(|key| key.eq_ignore_ascii_case("loadBalancerType")) {
        return Err("lbSpec needs loadBalancerID, or loadBalancerType and vpcID".into());
    }
    let is_passed =
        |key: &str| key.starts_with(char::is_uppercase) || ["loadBalancerType", "vpcID", "subnetID"].contains(&key);
    let fields = spec.iter().filter(|(key, _)| is_passed(key)).map(|(key, text)| {
        let nested = serde_json::from_str(text).ok().filter(|value: &Value| value.is_object() || value.is_array());
        (key.clone(), nested.unwrap_or_else(|| text.as_str().into()))
    });
    Ok(Value::Object(fields.collect()).to_string())
}
