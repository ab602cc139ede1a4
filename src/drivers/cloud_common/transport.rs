//! Sends a signed request within the account's rate, and reads a bounded reply.

use std::time::Duration;

use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;
use url::{Position, Url};

use super::signing::Request;
use super::{Credentials, Error, Keys, Result};
use crate::api::drop_nulls;
use crate::support::host::SendError;
use crate::support::{Backoff, Pace, host};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 16 << 20;
/// With the burst, this stays under the usual limit of 20 calls a second for each action.
const CALL_INTERVAL: Duration = Duration::from_millis(66);
const CALL_BURST: u32 = 4;
/// Other programs share the account's rate, so a throttled call is worth repeating.
const THROTTLED_RETRIES: usize = 4;
const FIRST_THROTTLED_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_THROTTLED_PAUSE: Duration = Duration::from_secs(2);

/// What tells one cloud's API from another's.
pub trait Dialect {
    /// How the codes of throttled calls start.
    const THROTTLED: &[&str];

    fn sign(&self, request: &mut Request, action: &'static str, credentials: &Credentials);

    /// A reply's content, or its error's code and message.
    fn open(status: StatusCode, reply: Value) -> Result<Value, (String, String)>;
}

pub struct Transport<D> {
    dialect: D,
    url: Url,
    keys: Keys,
    http: reqwest::Client,
}

impl<D: Dialect> Transport<D> {
    /// `endpoint` is a host or a URL.
    pub fn new(dialect: D, endpoint: &str, keys: Keys) -> Result<Self, String> {
        let url = parse_endpoint(endpoint)
            .ok_or("an endpoint must be a host, or an http or https URL without a user or path")?;
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = http.connect_timeout(CONNECT_DEADLINE).timeout(REQUEST_DEADLINE);
        // Plain HTTP is for a nearby server: it goes through no proxy, and loading roots takes long.
        let http = if url.scheme() == "http" { http.no_proxy().tls_certs_only([]) } else { http };
        let http = http.build().map_err(|error| format!("cannot make an HTTP client: {}", SendError::from(error)))?;
        Ok(Self { dialect, url, keys, http })
    }

    /// The same account at another service, such as `cvm.` for `clb.`. A host that does not follow
    /// the cloud's naming is taken to serve both.
    pub fn sibling(&self, dialect: D, endpoint: Option<&str>, ours: &str, theirs: &str) -> Result<Self, String> {
        let derived = self.url.as_str().replacen(&format!("//{ours}."), &format!("//{theirs}."), 1);
        Self::new(dialect, endpoint.unwrap_or(&derived), self.keys.clone())
    }

    pub async fn call<T: DeserializeOwned>(&self, action: &'static str, request: Request) -> Result<T> {
        let is_throttled = |error: &Error| D::THROTTLED.iter().any(|code| error.is(code));
        let mut backoff = Backoff::new(FIRST_THROTTLED_PAUSE, LONGEST_THROTTLED_PAUSE).with_jitter();
        let mut result = self.call_once(action, request.clone()).await;
        for _ in 0..THROTTLED_RETRIES {
            if !result.as_ref().is_err_and(is_throttled) {
                break;
            }
            sleep(backoff.next_pause()).await;
            result = self.call_once(action, request.clone()).await;
        }
        let mut content = result?;
        // Any field may be null, and means the same as when it is absent.
        drop_nulls(&mut content);
        serde_json::from_value(content).map_err(|_| Error::unanswered(action, "the reply has an unknown shape"))
    }

    async fn call_once(&self, action: &'static str, mut request: Request) -> Result<Value> {
        let credentials = self.keys.credentials()?;
        let limited_by = [self.url.authority(), &credentials.id, action].map(str::to_owned);
        let wait = host().paces().take_turn(limited_by.into(), Pace::new(CALL_INTERVAL, CALL_BURST));
        sleep(wait).await;
        self.keys.wait_for_lease().await;
        request.headers.insert("host", self.url.authority().into());
        self.dialect.sign(&mut request, action, &credentials);
        let (status, body) = self.exchange(action, request).await?;
        let reply = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
        let reply = reply.map_err(|_| Error::unanswered(action, format!("HTTP {status} without JSON")))?;
        D::open(status, reply).map_err(|(code, message)| {
            let code = if code.is_empty() { format!("HTTP {status}") } else { credentials.scrub(code) };
            let message = credentials.scrub(message);
            let is_throttled = D::THROTTLED.iter().any(|known| code.starts_with(known));
            let may_have_acted = (status.is_server_error() && !is_throttled) || code.starts_with("InternalError");
            if may_have_acted {
                Error::unanswered(action, format!("{code}: {message}"))
            } else {
                Error::Refused { action, code, message }
            }
        })
    }

    async fn exchange(&self, action: &'static str, request: Request) -> Result<(StatusCode, Vec<u8>)> {
        let mut url = self.url.clone();
        url.set_path(&request.path);
        url.set_query(Some(request.query_string().as_str()).filter(|query| !query.is_empty()));
        let mut http = self.http.request(request.method, url).header("accept", "application/json");
        for (name, value) in request.headers {
            http = http.header(name, value);
        }
        let broken = |SendError { cause, may_have_arrived }| {
            if may_have_arrived {
                Error::unanswered(action, cause)
            } else {
                Error::Failed(format!("cannot send {action} to {}: {cause}", self.url.authority()))
            }
        };
        let mut response = host().send(http.body(request.body)).await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| broken(error.into()))? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Error::unanswered(action, "the reply is too large"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body))
    }
}

fn parse_endpoint(endpoint: &str) -> Option<Url> {
    let text = if endpoint.contains("://") { endpoint.into() } else { format!("https://{endpoint}") };
    let url = Url::parse(&text).ok()?;
    let is_bare = &url[Position::BeforePath..] == "/" && !url.authority().contains('@');
    (is_bare && matches!(url.scheme(), "http" | "https")).then_some(url)
}

/// A string field's text, or nothing.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// Refuses what could not be part of a host name or a path.
pub fn check_label(field: &str, value: &str) -> Result<(), String> {
    let is_label = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_label { Ok(()) } else { Err(format!("{field} must be letters, digits and dashes")) }
}
