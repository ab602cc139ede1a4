//! Reads and writes etcd behind the API server's back, through its JSON gateway.

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

pub(crate) struct Etcd {
    url: String,
    client: reqwest::Client,
}

/// A key, and the revision at which it last changed.
pub(crate) struct Entry {
    pub key: String,
    pub revision: u64,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct KeyValue {
    key: ByteString,
    mod_revision: String,
    #[serde(default)]
    value: ByteString,
}

impl Etcd {
    pub fn at(url: String) -> Result<Self> {
        Ok(Self { url, client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()? })
    }

    /// Every object of the API server, in the order of the keys.
    pub async fn entries(&self) -> Result<Vec<Entry>> {
        let request = json!({"key": bytes("/registry/"), "range_end": bytes("/registry0"), "keys_only": true});
        let range: Range = self.call("range", request).await?;
        let entry =
            |found: KeyValue| Ok(Entry { key: String::from_utf8(found.key.0)?, revision: found.mod_revision.parse()? });
        range.kvs.into_iter().map(entry).collect()
    }

    pub async fn get(&self, key: &str) -> Result<ByteString> {
        let mut range: Range = self.call("range", json!({"key": bytes(key)})).await?;
        Ok(range.kvs.pop().with_context(|| format!("etcd has no {key}"))?.value)
    }

    pub async fn put(&self, key: &str, value: &ByteString) -> Result<()> {
        self.call::<IgnoredAny>("put", json!({"key": bytes(key), "value": value})).await?;
        Ok(())
    }

    /// Deletes `first`, `last` and every key between them.
    pub async fn delete(&self, first: &str, last: &str) -> Result<()> {
        let request = json!({"key": bytes(first), "range_end": bytes(&format!("{last}\0"))});
        self.call::<IgnoredAny>("deleterange", request).await?;
        Ok(())
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<T> {
        let response = self.client.post(format!("{}/v3/kv/{method}", self.url)).json(&request).send().await?;
        Ok(response.error_for_status()?.json().await?)
    }
}

fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}
