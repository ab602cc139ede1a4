//! A request and its reply, and what the three APIs have in common.

use std::collections::BTreeMap;

use hmac::{Hmac, Mac};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Account, Cloud, Fault};

#[derive(Clone, Debug, serde::Serialize)]
pub struct Exchange {
    pub cloud: Cloud,
    pub action: String,
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The error's code.
    pub refusal: Option<&'static str>,
    pub reply: Value,
}

pub struct Refusal {
    pub code: &'static str,
    pub message: String,
}

pub type Reply<T = Value> = Result<T, Refusal>;

pub struct Api {
    pub action: fn(&Exchange) -> String,
    pub authenticate: fn(&mut Account, &Exchange) -> Reply<()>,
    pub serve: fn(&mut Account, &Exchange, Option<Fault>) -> Reply,
    pub wrap: fn(&Account, Reply) -> (StatusCode, Value),
    pub throttling_code: &'static str,
}

impl Api {
    pub fn throttled(&self) -> Refusal {
        Refusal::new(self.throttling_code, "too many requests")
    }
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

pub fn require(holds: bool, code: &'static str, message: &str) -> Reply<()> {
    if holds { Ok(()) } else { Err(Refusal::new(code, message)) }
}

impl Exchange {
    pub fn new(cloud: Cloud, head: &http::request::Parts, body: String) -> Self {
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
        Self {
            cloud,
            action: String::new(),
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: query.into_owned().collect(),
            headers: headers.collect(),
            body,
            refusal: None,
            reply: Value::Null,
        }
    }

    pub fn is_write(&self) -> bool {
        !self.action.starts_with("Describe") && !self.action.starts_with("List")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// A part of the Authorization header.
    pub(super) fn proof(&self, name: &str) -> &str {
        let mut parts = self.header("authorization").split([' ', ',']);
        parts.find_map(|part| part.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    /// The digest of the canonical request, over the headers that it says are signed.
    pub(super) fn canonical(&self, path: &str) -> String {
        let escape = |text: &str| {
            let form: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
            form.replace('+', "%20").replace('*', "%2A").replace("%7E", "~")
        };
        let query: Vec<_> =
            self.query.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
        let names = self.proof("SignedHeaders");
        let headers: String = names.split(';').map(|name| format!("{name}:{}\n", self.header(name))).collect();
        sha256(&format!("{}\n{path}\n{}\n{headers}\n{names}\n{}", self.method, query.join("&"), sha256(&self.body)))
    }
}

pub fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub fn hmac(key: impl AsRef<[u8]>, message: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key.as_ref()).unwrap().chain_update(message).finalize().into_bytes().to_vec()
}

pub fn is_recent(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| (berth_actors::runtime::now() / 1000 - time.as_second()).abs() <= 300)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
