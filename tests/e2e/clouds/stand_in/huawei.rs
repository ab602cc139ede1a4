//! Huawei Cloud's ELB, and the public IPs of its VPC API.

use http::StatusCode;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::exchange::{Api, Refusal, Reply, hmac, is_recent, items, require, text};
use super::{Account, Exchange, Fault, Instance};

const INVALID: &str = "ELB.8902";
const NOT_FOUND: &str = "ELB.8904";
const UNAUTHORIZED: &str = "APIGW.0301";
const THROTTLED: &str = "APIGW.0308";

pub const API: Api = Api { action, authenticate, serve, wrap, throttling_code: THROTTLED };

fn segments(exchange: &Exchange) -> Vec<&str> {
    exchange.path.split('/').skip(1).collect()
}

fn action(exchange: &Exchange) -> String {
    let action = match (exchange.method.as_str(), &segments(exchange)[..]) {
        ("GET", ["v1", _, "publicips"]) => "ListPublicips",
        ("POST", ["v1", _, "publicips"]) => "CreatePublicip",
        ("POST", ["v2" | "v3", _, "elb", "loadbalancers"]) => "CreateLoadBalancer",
        ("GET", ["v3", _, "elb", "loadbalancers"]) => "ListLoadBalancers",
        ("GET", ["v3", _, "elb", "listeners"]) => "ListListeners",
        ("PUT", ["v3", _, "elb", "loadbalancers", _]) => "UpdateLoadBalancer",
        ("POST", ["v3", _, "elb", "loadbalancers", _, "delete-cascade"]) => "DeleteLoadBalancerCascade",
        ("DELETE", ["v3", _, "elb", "pools", _, "delete-cascade"]) => "DeletePoolCascade",
        ("DELETE", ["v3", _, "elb", "listeners", _]) => "DeleteListener",
        _ => "Unknown",
    };
    action.into()
}

fn authenticate(account: &mut Account, exchange: &Exchange) -> Reply<()> {
    let date = exchange.header("x-sdk-date");
    let canonical = exchange.canonical(&format!("{}/", exchange.path));
    let signature = hex::encode(hmac(&account.key_secret, &format!("SDK-HMAC-SHA256\n{date}\n{canonical}")));
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", date).and_then(|time| TimeZone::UTC.to_timestamp(time));
    let is_known = exchange.proof("Access") == account.key_id
        && exchange.proof("Signature") == signature
        && exchange.headers.get("x-security-token") == account.token.as_ref()
        && segments(exchange).get(1) == Some(&exchange.header("x-project-id"))
        && is_recent(time.ok());
    require(is_known, UNAUTHORIZED, &format!("cannot verify the signature of {}", exchange.proof("Access")))
}

fn wrap(_: &Account, reply: Reply) -> (StatusCode, Value) {
    let Refusal { code, message } = match reply {
        Ok(body) => return (StatusCode::OK, body),
        Err(refusal) => refusal,
    };
    let flat = json!({"error_code": code, "error_msg": message});
    match code {
        UNAUTHORIZED => (StatusCode::UNAUTHORIZED, flat),
        THROTTLED => (StatusCode::TOO_MANY_REQUESTS, flat),
        NOT_FOUND => (StatusCode::NOT_FOUND, flat),
        _ => (StatusCode::BAD_REQUEST, json!({"error": {"code": code, "message": message}})),
    }
}

fn serve(account: &mut Account, exchange: &Exchange, _: Option<Fault>) -> Reply {
    let (body, segments) = (exchange.json(), segments(exchange));
    let position = |id: Option<&str>| {
        let found = account.instances.iter().position(|instance| id == Some(&instance.id));
        found.ok_or(Refusal::new(NOT_FOUND, "no such instance"))
    };
    let of_port = |port: Option<&str>| position(port.and_then(|port| port.strip_prefix("port-")));
    match exchange.action.as_str() {
        "CreateLoadBalancer" => create(account, segments[0] == "v3", &body["loadbalancer"]),
        "ListLoadBalancers" => {
            let all = account.instances.iter().map(|instance| describe(account, instance));
            let matches = |it: &Value| {
                ["id", "description"].iter().all(|key| exchange.parameter(key).is_none_or(|wanted| it[key] == wanted))
            };
            Ok(page(account, exchange, "loadbalancers", all.filter(matches).collect()))
        }
        "ListListeners" => {
            let listeners = account.instances[position(exchange.parameter("loadbalancer_id"))?].listeners.iter();
            let all = listeners.map(|it| {
                json!({
                    "id": it.id, "name": it.name, "protocol": it.protocol, "protocol_port": it.port, "port_ranges": null,
                    "default_pool_id": account.backend_groups.get(&format!("pool-{}", it.id)),
                })
            });
            Ok(page(account, exchange, "listeners", all.collect()))
        }
        "DeletePoolCascade" => {
            require(account.backend_groups.remove(segments[4]), NOT_FOUND, "no such backend group")?;
            Ok(json!({}))
        }
        "DeleteListener" => {
            require(!account.backend_groups.contains(&format!("pool-{}", segments[4])), INVALID, "it has a group")?;
            account.instances.iter_mut().for_each(|instance| instance.listeners.retain(|it| it.id != segments[4]));
            Ok(json!({}))
        }
        "UpdateLoadBalancer" => {
            let index = position(Some(segments[4]))?;
            account.instances[index].is_protected = body["loadbalancer"]["deletion_protection_enable"] == true;
            Ok(json!({"loadbalancer": describe(account, &account.instances[index])}))
        }
        "DeleteLoadBalancerCascade" => {
            let index = position(Some(segments[4]))?;
            require(!account.instances[index].is_protected, INVALID, "it is protected")?;
            let released =
                account.instances.remove(index).public_ip.filter(|_| body["loadbalancer"]["public_ip"] == true);
            account.public_ips.retain(|id, _| released.as_ref() != Some(id));
            Ok(json!({}))
        }
        "ListPublicips" => {
            let bound = account.instances[of_port(exchange.parameter("port_id"))?].public_ip.iter();
            Ok(json!({"publicips": bound.map(|id| json!({"id": id})).collect::<Value>()}))
        }
        "CreatePublicip" => {
            let index = of_port(body["publicip"]["port_id"].as_str())?;
            require(account.instances[index].public_ip.is_none(), "VPC.0511", "the port has a public IP")?;
            let id = buy_public_ip(account, &body["bandwidth"])?;
            account.instances[index].public_ip = Some(id.clone());
            Ok(json!({"publicip": {"id": id}}))
        }
        _ => Err(Refusal::new("APIGW.0101", "no such API")),
    }
}

fn page(account: &Account, exchange: &Exchange, key: &str, mut all: Vec<Value>) -> Value {
    all.retain(|item| exchange.parameter("marker").is_none_or(|marker| text(&item["id"]) > marker));
    let size = exchange.parameter("limit").map_or(2000, |limit| limit.parse().unwrap()).min(account.limits.page);
    let next = (all.len() > size).then(|| all[size - 1]["id"].clone());
    all.truncate(size);
    json!({key: all, "page_info": {"next_marker": next, "current_count": all.len()}})
}

fn buy_public_ip(account: &mut Account, bandwidth: &Value) -> Reply<String> {
    require(bandwidth["size"].is_u64(), INVALID, "the bandwidth needs a size")?;
    let id = account.new_id("eip");
    account.public_ips.insert(id.clone(), format!("203.0.113.{}", account.public_ips.len() + 1));
    Ok(id)
}

/// It takes no token, so every call makes an instance.
fn create(account: &mut Account, is_dedicated: bool, request: &Value) -> Reply {
    let is_complete = match is_dedicated {
        true => !items(&request["availability_zone_list"]).is_empty(),
        false => request["vip_subnet_id"].is_string() && request["tags"].is_null() && request["publicip"].is_null(),
    };
    require(
        is_complete && text(&request["description"]).len() <= 255,
        INVALID,
        "the request does not fit its version",
    )?;
    require(account.instances.len() < account.limits.instances, "ELB.8905", "quota exceeded")?;
    if request["prepaid_options"].is_object() {
        // The instance is made only once the order has been paid.
        return Ok(json!({"order_id": account.new_id("order"), "loadbalancer_id": account.new_id("lb")}));
    }
    let public_ip = match &request["publicip"] {
        Value::Null => request["publicip_ids"][0].as_str().map(str::to_owned),
        wanted => Some(buy_public_ip(account, &wanted["bandwidth"])?),
    };
    let tags = items(&request["tags"]).iter().map(|tag| (text(&tag["key"]).into(), text(&tag["value"]).into()));
    let instance = account.order(text(&request["name"]), tags.collect(), request.clone());
    (instance.is_dedicated, instance.public_ip) = (is_dedicated, public_ip);
    instance.is_protected = request["deletion_protection_enable"] == true;
    Ok(json!({"loadbalancer": {"id": instance.id}}))
}

fn describe(account: &Account, instance: &Instance) -> Value {
    let eips = instance.public_ip.iter().map(|id| json!({"eip_id": id, "eip_address": account.public_ips[id]}));
    json!({
        "id": instance.id,
        "name": instance.name,
        "description": instance.request["description"],
        "provisioning_status": if instance.is_ready() { "ACTIVE" } else { "PENDING_CREATE" },
        "operating_status": if instance.is_locked { "FROZEN" } else { "ONLINE" },
        "frozen_scene": instance.is_locked.then_some("ARREAR"),
        "guaranteed": instance.is_dedicated,
        "deletion_protection_enable": instance.is_protected,
        "vip_address": instance.address,
        "vip_port_id": format!("port-{}", instance.id),
        "eips": eips.collect::<Value>(),
    })
}
