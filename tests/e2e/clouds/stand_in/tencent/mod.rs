//! Tencent Cloud's CLB, and the calls of CVM and VPC that find a machine and a public IP.

mod reads;
mod writes;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::exchange::{Api, Refusal, Reply, hmac, is_recent, items, require, text};
use super::state::Task;
use super::{Account, Exchange, Fault};
use crate::clouds::stand_in::state::clock;

const INVALID: &str = "InvalidParameterValue";

pub const API: Api = Api {
    action: |exchange| exchange.header("x-tc-action").into(),
    authenticate,
    serve,
    wrap,
    throttling_code: "RequestLimitExceeded",
};

fn authenticate(account: &mut Account, exchange: &Exchange) -> Reply<()> {
    let (service, version) = match exchange.action.as_str() {
        "DescribeInstances" => ("cvm", "2017-03-12"),
        "DescribeAddresses" => ("vpc", "2017-03-12"),
        _ => ("clb", "2018-03-17"),
    };
    let seconds = exchange.header("x-tc-timestamp");
    let time = seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    require(is_recent(time), "AuthFailure.SignatureExpire", "wrong time")?;
    let date = time.unwrap().strftime("%Y-%m-%d").to_string();
    let scope = format!("{date}/{service}/tc3_request");
    let is_known = exchange.proof("Credential") == format!("{}/{scope}", account.key_id);
    require(is_known, "AuthFailure.SecretIdNotFound", "the SecretId is not found")?;
    let key = hmac(hmac(hmac(format!("TC3{}", account.key_secret), &date), service), "tc3_request");
    let signature = hmac(key, &format!("TC3-HMAC-SHA256\n{seconds}\n{scope}\n{}", exchange.canonical("/")));
    let is_signed = exchange.proof("Signature") == hex::encode(signature);
    require(is_signed, "AuthFailure.SignatureFailure", "the signature is wrong")?;
    require(exchange.headers.get("x-tc-token") == account.token.as_ref(), "AuthFailure.TokenFailure", "wrong token")?;
    require(exchange.header("x-tc-version") == version, "NoSuchVersion", "wrong version")?;
    require(!exchange.header("x-tc-region").is_empty(), "MissingParameter", "no region")
}

fn wrap(account: &Account, reply: Reply) -> (StatusCode, Value) {
    let mut response = reply.unwrap_or_else(|error| json!({"Error": {"Code": error.code, "Message": error.message}}));
    response["RequestId"] = account.request_id().into();
    (StatusCode::OK, json!({"Response": response}))
}

fn serve(account: &mut Account, exchange: &Exchange, fault: Option<Fault>) -> Reply {
    let (request, fails) = (exchange.json(), fault == Some(Fault::FailTask));
    match exchange.action.as_str() {
        "DescribeLoadBalancers" => reads::instances(account, &request),
        "DescribeInstances" => reads::machines(account, &request),
        "DescribeAddresses" => Ok(reads::public_ips(account, &request)),
        "DescribeTaskStatus" => reads::task(account, &request),
        "DescribeListeners" => Ok(reads::listeners(&account.instances[position(account, &request["LoadBalancerId"])?])),
        "DescribeTargets" => Ok(reads::targets(&account.instances[position(account, &request["LoadBalancerId"])?])),
        "CreateLoadBalancer" => create(account, request, fails),
        action => write(account, action, &request, fails),
    }
}

fn position(account: &Account, id: &Value) -> Reply<usize> {
    let found = account.instances.iter().position(|instance| *id == instance.id);
    found.ok_or(Refusal::new("InvalidParameter.LBIdNotFound", "no such instance"))
}

/// The reply names only the order, as the real one may.
fn create(account: &mut Account, request: Value, fails: bool) -> Reply {
    let (token, name) = (text(&request["ClientToken"]), text(&request["LoadBalancerName"]));
    let deal = if token.is_empty() { account.new_id("deal") } else { format!("deal-{token}") };
    let reply = Ok(json!({"DealName": deal, "LoadBalancerIds": []}));
    if let Some(order) = account.tasks.get(&deal) {
        return require(!order.fails, "InvalidParameter.ClientTokenLimitExceeded", "the token is spent").and(reply);
    }
    let is_public = request["LoadBalancerType"] == "OPEN";
    require(is_public || request["LoadBalancerType"] == "INTERNAL", INVALID, "unknown LoadBalancerType")?;
    require(is_public == request["SubnetId"].is_null(), INVALID, "SubnetId is for INTERNAL, and required there")?;
    require(request["ProjectId"].is_null() || request["ProjectId"].is_u64(), INVALID, "ProjectId is a number")?;
    require(token.len() <= 64 && name.len() <= 80, INVALID, "the token or the name is too long")?;
    require(account.instances.len() < account.limits.instances, "LimitExceeded", "too many instances")?;
    let mut order = Task { instance: String::new(), ends: clock(), fails, listeners: None };
    if !fails {
        let name = if account.instances.iter().any(|instance| instance.name == name) { "replaced" } else { name };
        let tags =
            items(&request["Tags"]).iter().map(|tag| (text(&tag["TagKey"]).into(), text(&tag["TagValue"]).into()));
        let instance = account.order(name, tags.collect(), request.clone());
        (instance.is_public, order.instance, order.ends) = (is_public, instance.id.clone(), instance.ready_at);
    }
    account.tasks.insert(deal, order);
    reply
}

/// Checks a write now, and lets it take effect when its task ends.
fn write(account: &mut Account, action: &str, request: &Value, fails: bool) -> Reply {
    let index = position(account, request.get("LoadBalancerId").unwrap_or(&request["LoadBalancerIds"][0]))?;
    let (id, mut listeners) = (account.instances[index].id.clone(), account.instances[index].listeners.clone());
    let now = clock();
    let is_free =
        account.tasks.values().all(|task| task.instance != id || task.ends <= now && task.listeners.is_none());
    require(is_free, "FailedOperation.ResourceInOperating", "the instance is busy")?;
    let reply = if action == "DeleteLoadBalancer" {
        let targets: usize = listeners.iter().map(|listener| listener.targets.len()).sum();
        require(targets < 20 || request["ForceDelete"] == true, "FailedOperation", "it has too many targets")?;
        account.instances.retain(|instance| fails || instance.id != id);
        json!({})
    } else {
        writes::apply(account, &mut listeners, action, request)?
    };
    let task =
        Task { instance: id, ends: now + account.limits.task_time, fails, listeners: (!fails).then_some(listeners) };
    account.tasks.insert(account.request_id(), task);
    Ok(reply)
}
