//! CLB's calling convention: errors inside HTTP 200, writes as tasks, one task per instance.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::drivers::cloud_common::instance::MAX_PAGES;
use crate::drivers::cloud_common::signing::Request;
use crate::drivers::cloud_common::transport::{Dialect, Transport, check_label, text};
use crate::drivers::cloud_common::{Credentials, Error, Keys, Orders, Result};
use crate::support::{Backoff, date};

pub(super) const LOCKED: &str = "FailedOperation.ResourceInOperating";
const LOCK_DEADLINE: Duration = Duration::from_secs(30);
const TASK_DEADLINE: Duration = Duration::from_secs(180);
/// A write whose reply was lost may still be at work, and until it ends a listing would mislead.
const SETTLING_TIME: Duration = Duration::from_secs(3);
pub(super) const TASK_FAILED: &str = "TaskFailed";

/// One account in one region.
pub struct Clb {
    clb: Transport<Tc3>,
    cvm: Transport<Tc3>,
    vpc: Transport<Tc3>,
    pub(super) orders: Orders,
    /// By VPC and IP. The lock is held during a look-up, so that others can use its result.
    pub(super) machines: Mutex<HashMap<(String, IpAddr), KnownMachine>>,
}

/// A CVM that a look-up has found.
pub(super) struct KnownMachine {
    pub id: String,
    pub seen: Instant,
}

struct Tc3 {
    service: &'static str,
    version: &'static str,
    region: String,
}

impl Dialect for Tc3 {
    const THROTTLED: &[&str] = &["RequestLimitExceeded"];

    fn sign(&self, request: &mut Request, action: &'static str, credentials: &Credentials) {
        request.sign_for_tencent(self.service, credentials, date());
        let unsigned = [("x-tc-action", action), ("x-tc-version", self.version), ("x-tc-region", &self.region)];
        request.headers.extend(unsigned.map(|(name, value)| (name, value.into())));
    }

    fn open(_: StatusCode, mut reply: Value) -> Result<Value, (String, String)> {
        let response = reply.get_mut("Response").map(Value::take).unwrap_or_default();
        match &response["Error"] {
            Value::Null if response["RequestId"].is_string() => Ok(response),
            Value::Null => Err(("InternalError".into(), "the reply is not Tencent Cloud's".into())),
            error => Err((text(&error["Code"]), text(&error["Message"]))),
        }
    }
}

/// The reply to a write, or the state of its task.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    request_id: String,
    status: Option<u8>,
    message: String,
    pub deal_name: String,
    pub load_balancer_ids: Vec<String>,
    pub fail_listener_id_set: Vec<String>,
}

impl Clb {
    pub fn new(region: &str, endpoint: Option<&str>, cvm_endpoint: Option<&str>, keys: Keys) -> Result<Self, String> {
        check_label("region", region)?;
        let dialect = |service, version| Tc3 { service, version, region: region.into() };
        let clb = Transport::new(dialect("clb", "2018-03-17"), endpoint.unwrap_or("clb.tencentcloudapi.com"), keys)?;
        let cvm = clb.sibling(dialect("cvm", "2017-03-12"), cvm_endpoint, "clb", "cvm")?;
        let vpc = clb.sibling(dialect("vpc", "2017-03-12"), None, "clb", "vpc")?;
        Ok(Self { clb, cvm, vpc, orders: Orders::default(), machines: Mutex::default() })
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, action: &'static str, body: &Value) -> Result<T> {
        self.clb.call(action, post(body)).await
    }

    pub(super) async fn call_cvm<T: DeserializeOwned>(&self, action: &'static str, body: &Value) -> Result<T> {
        self.cvm.call(action, post(body)).await
    }

    pub(super) async fn call_vpc<T: DeserializeOwned>(&self, action: &'static str, body: &Value) -> Result<T> {
        self.vpc.call(action, post(body)).await
    }

    pub(super) async fn describe_instances<T: DeserializeOwned>(&self, mut filter: Value) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page<T> {
            total_count: usize,
            load_balancer_set: Option<Vec<T>>,
        }
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            filter["Offset"] = found.len().into();
            filter["Limit"] = 100.into();
            let page: Page<T> = self.call("DescribeLoadBalancers", &filter).await?;
            found.extend(page.load_balancer_set.into_iter().flatten());
            if found.len() >= page.total_count {
                return Ok(found);
            }
        }
        Err("the list of instances does not end".into())
    }

    /// Sends a write as soon as its instance is free, and waits for its task.
    pub(super) async fn write(&self, action: &'static str, body: Value) -> Result<Task> {
        let result = self.write_and_wait(action, &body).await;
        if matches!(result, Err(Error::Unanswered { .. })) {
            sleep(SETTLING_TIME).await;
        }
        // The cloud's own words might quote a private key, whole or in part.
        result.map_err(|error| match error {
            _ if !body.to_string().contains("\"CertKey\"") => error,
            Error::Refused { action, code, .. } => {
                Error::Refused { action, code, message: "check the certificate".into() }
            }
            Error::Unanswered { action, .. } => Error::unanswered(action, "the certificate may not have arrived"),
            error => error,
        })
    }

    async fn write_and_wait(&self, action: &'static str, body: &Value) -> Result<Task> {
        let mut polling = Polling::new(LOCK_DEADLINE);
        let reply: Task = loop {
            match self.call(action, body).await {
                Err(error) if error.is(LOCKED) && polling.wait().await => {}
                result => break result?,
            }
        };
        match self.finish(action, json!({"TaskId": reply.request_id})).await {
            // Whether batch calls make a task at all is not documented.
            Err(error) if !(action.starts_with("Batch") && error.is("InvalidParameter")) => Err(error),
            _ => Ok(reply),
        }
    }

    /// Polls a task until it ends.
    pub(super) async fn finish(&self, action: &'static str, task: Value) -> Result<Task> {
        let mut polling = Polling::new(TASK_DEADLINE);
        while polling.wait().await {
            match self.call::<Task>("DescribeTaskStatus", &task).await {
                Ok(task) if task.status == Some(0) => return Ok(task),
                Ok(Task { status: Some(1), message, .. }) => {
                    return Err(Error::Refused { action, code: TASK_FAILED.into(), message });
                }
                Ok(_) | Err(Error::Unanswered { .. }) => {}
                Err(error) if action.starts_with("Batch") && error.is("InvalidParameter") => return Err(error),
                Err(error) => return Err(Error::unanswered(action, error)),
            }
        }
        Err(Error::Running(format!("Tencent Cloud is still working on {action}")))
    }
}

fn post(body: &Value) -> Request {
    let headers = [("content-type", "application/json".into())].into();
    Request { method: Method::POST, path: "/".into(), headers, body: body.to_string(), ..Request::default() }
}

/// Paces the questions about work that the cloud has yet to finish.
struct Polling {
    backoff: Backoff,
    deadline: Instant,
}

impl Polling {
    fn new(limit: Duration) -> Self {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        Self { backoff, deadline: Instant::now() + limit }
    }

    /// Pauses, and says whether there is time to ask again.
    async fn wait(&mut self) -> bool {
        sleep(self.backoff.next_pause()).await;
        Instant::now() < self.deadline
    }
}
