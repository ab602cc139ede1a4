//! Alibaba Cloud's SLB.

use std::collections::BTreeMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::exchange::{Api, Refusal, Reply, hmac, is_recent, require, sha256};
use super::{Account, Exchange, Fault, Instance};

const NOT_FOUND: &str = "InvalidLoadBalancerId.NotFound";

pub const API: Api = Api {
    action: |exchange| exchange.header("x-acs-action").into(),
    authenticate,
    serve,
    wrap,
    throttling_code: "Throttling.User",
};

fn authenticate(account: &mut Account, exchange: &Exchange) -> Reply<()> {
    require(exchange.proof("Credential") == account.key_id, "InvalidAccessKeyId.NotFound", "unknown access key")?;
    let mut ours = exchange.headers.keys().filter(|name| name.starts_with("x-acs-") || *name == "host");
    let signature = hmac(&account.key_secret, &format!("ACS3-HMAC-SHA256\n{}", exchange.canonical("/")));
    let is_signed = ours.all(|name| exchange.proof("SignedHeaders").contains(name))
        && exchange.header("x-acs-content-sha256") == sha256(&exchange.body)
        && exchange.proof("Signature") == hex::encode(signature);
    // The real one quotes the canonical request too, and with it the token.
    require(is_signed, "SignatureDoesNotMatch", &format!("the server saw {:?}", exchange.headers))?;
    let token = exchange.headers.get("x-acs-security-token");
    require(token == account.token.as_ref(), "InvalidSecurityToken.Expired", "wrong token")?;
    require(is_recent(exchange.header("x-acs-date").parse().ok()), "InvalidTimeStamp.Expired", "wrong time")?;
    let nonce = exchange.header("x-acs-signature-nonce");
    let is_fresh = account.exchanges.iter().all(|earlier| earlier.header("x-acs-signature-nonce") != nonce);
    require(is_fresh, "SignatureNonceUsed", "the nonce was used")
}

fn wrap(account: &Account, reply: Reply) -> (StatusCode, Value) {
    let (status, mut body) = match reply {
        Ok(body) => (StatusCode::OK, body),
        Err(Refusal { code, message }) => {
            let status = if code.ends_with("NotFound") { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
            (status, json!({"Code": code, "Message": message}))
        }
    };
    body["RequestId"] = account.request_id().into();
    (status, body)
}

fn serve(account: &mut Account, exchange: &Exchange, _: Option<Fault>) -> Reply {
    require(exchange.header("x-acs-version") == "2014-05-15", "InvalidVersion", "wrong version")?;
    require(exchange.parameter("RegionId").is_some(), "MissingRegionId", "RegionId is required")?;
    let number = |name, default: usize| exchange.parameter(name).map_or(default, |text| text.parse().unwrap());
    let id = exchange.parameter("LoadBalancerId").or(exchange.parameter("LoadBalancerId.1"));
    let named = account.instances.iter().position(|instance| id == Some(&instance.id));
    let named = named.ok_or(Refusal::new(NOT_FOUND, "no such instance"));
    match exchange.action.as_str() {
        "CreateLoadBalancer" => create(account, exchange),
        "DescribeLoadBalancers" => {
            require(number("PageSize", 10) <= 100, "InvalidParameter", "PageSize is at most 100")?;
            let (wanted, size) = (tags(exchange), number("PageSize", 10).min(account.limits.page));
            let matches = |instance: &&Instance| {
                id.is_none_or(|id| id == instance.id)
                    && wanted.iter().all(|(key, it)| instance.tags.get(key) == Some(it))
            };
            let found: Vec<_> = account.instances.iter().filter(matches).map(describe).collect();
            let page = found.chunks(size).nth(number("PageNumber", 1) - 1).unwrap_or_default();
            Ok(json!({"TotalCount": found.len(), "LoadBalancers": {"LoadBalancer": page}}))
        }
        "DescribeLoadBalancerListeners" => {
            let all = &account.instances[named?].listeners;
            let start = number("NextToken", 0);
            let end = (start + number("MaxResults", 20).min(account.limits.page)).min(all.len());
            let page = all[start..end].iter().map(|it| {
                json!({"ListenerPort": it.port, "ListenerProtocol": it.protocol.to_lowercase(), "Description": it.name})
            });
            let next = (end < all.len()).then(|| end.to_string());
            Ok(json!({"TotalCount": all.len(), "Listeners": page.collect::<Value>(), "NextToken": next}))
        }
        "SetLoadBalancerDeleteProtection" => {
            account.instances[named?].is_protected = exchange.parameter("DeleteProtection") == Some("on");
            Ok(json!({}))
        }
        "DeleteLoadBalancer" => {
            let index = named?;
            require(!account.instances[index].is_protected, "OperationDenied.DeleteProtectionIsOn", "it is protected")?;
            account.instances.remove(index);
            Ok(json!({}))
        }
        _ => Err(Refusal::new("InvalidAction.NotFound", "no such action")),
    }
}

fn tags(exchange: &Exchange) -> BTreeMap<String, String> {
    let part = |number: usize, name: &str| exchange.query.get(&format!("Tag.{number}.{name}")).cloned();
    (1..).map_while(|number| Some((part(number, "Key")?, part(number, "Value")?))).collect()
}

fn create(account: &mut Account, exchange: &Exchange) -> Reply {
    let reply = |instance: &Instance| Ok(json!({"LoadBalancerId": instance.id, "Address": instance.address}));
    let (name, token) = (exchange.parameter("LoadBalancerName").unwrap_or("auto"), exchange.parameter("ClientToken"));
    if let Some(made) =
        account.instances.iter().find(|it| token.is_some_and(|token| it.request["ClientToken"] == token))
    {
        return reply(made);
    }
    let is_name = name.len() <= 80 && name.starts_with(char::is_alphabetic) && !name.contains('*');
    require(is_name && token.is_none_or(|token| token.len() <= 64), "InvalidParameter", "bad name or token")?;
    let is_reserved = |value: &String| value.starts_with("aliyun") || value.starts_with("acs:");
    require(!tags(exchange).values().any(is_reserved), "InvalidParameter", "a tag's value is reserved")?;
    let is_sold = exchange.parameter("InstanceChargeType") == Some("PayByCLCU");
    require(is_sold, "OperationFailed.PayBySpecNotSupported", "PayBySpec is no longer sold")?;
    require(account.instances.len() < account.limits.instances, "OverQuota", "too many instances")?;
    let instance = account.order(name, tags(exchange), json!(exchange.query));
    instance.is_protected = exchange.parameter("DeleteProtection") == Some("on");
    instance.is_public =
        exchange.parameter("AddressType") != Some("intranet") && exchange.parameter("VSwitchId").is_none();
    reply(instance)
}

fn describe(instance: &Instance) -> Value {
    let tags: Value = instance.tags.iter().map(|(key, value)| json!({"TagKey": key, "TagValue": value})).collect();
    let status = if instance.is_ready() { "active" } else { "inactive" };
    json!({
        "AddressIPVersion": instance.request["AddressIPVersion"].as_str().unwrap_or("ipv4"),
        "LoadBalancerId": instance.id,
        "LoadBalancerName": instance.name,
        "Address": instance.address,
        "LoadBalancerStatus": if instance.is_locked { "locked" } else { status },
        "DeleteProtection": if instance.is_protected { "on" } else { "off" },
        "Tags": {"Tag": tags},
    })
}
