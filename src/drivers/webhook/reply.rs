//! A hook's reply, read as Go reads it: keys in any case, and `null` or nothing for the zero value.

use berth_actors::model::Attributes;
use berth_actors::model::balancer::Outcome;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// These go into the log and into `Balancer` objects, which have a size limit of their own.
const MAX_MAP_BYTES: usize = 8 << 10;
const MAX_ADDRESS_BYTES: usize = 1 << 10;
const MAX_RETRY_HINT_SECONDS: i64 = 3600;

#[derive(Clone, Debug, Default)]
pub struct Reply(Map<String, Value>);

impl Reply {
    /// A driver that repeats its caller's `token` in a message does not get it into the log.
    pub(super) fn parse(body: &[u8], token: Option<&str>) -> Result<Self, String> {
        let mut reply = Self::of(serde_json::from_slice(body).map_err(|_| "the reply is not a JSON object")?);
        if let (Some(Value::String(message)), Some(token)) =
            (reply.0.get_mut("msg"), token.filter(|token| !token.is_empty()))
        {
            *message = message.replace(token, "[token]");
        }
        Ok(reply)
    }

    pub fn of(fields: Map<String, Value>) -> Self {
        Self(fields.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect())
    }

    pub fn get<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T, Outcome> {
        match self.0.get(&key.to_ascii_lowercase()) {
            None | Some(Value::Null) => Ok(T::default()),
            Some(value) => {
                T::deserialize(value).map_err(|_| Outcome::failed(format!("the reply's {key} has the wrong type")))
            }
        }
    }

    pub fn message(&self) -> String {
        self.get("msg").unwrap_or_default()
    }

    pub fn map(&self, key: &str) -> Result<Attributes, Outcome> {
        let map: std::collections::BTreeMap<String, Option<String>> = self.get(key)?;
        let map: Attributes = map.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect();
        let size: usize = map.iter().map(|(key, value)| key.len() + value.len() + 6).sum();
        if size > MAX_MAP_BYTES {
            Err(Outcome::failed(format!("the reply's {key} is larger than 8 KiB")))
        } else {
            Ok(map)
        }
    }

    pub fn address(&self, key: &str) -> Result<Option<String>, Outcome> {
        let address: String = self.get(key)?;
        if address.len() > MAX_ADDRESS_BYTES {
            return Err(Outcome::failed(format!("the reply's {key} is larger than 1 KiB")));
        }
        Ok(Some(address).filter(|address| !address.is_empty()))
    }

    /// The reply if its status is `Succ`. `default_delay` stands in for a missing retry hint.
    pub fn succeeded(self, default_delay: Option<i64>) -> Result<Self, Outcome> {
        let seconds = self.get::<i64>("minRetryDelayInSeconds")?.min(MAX_RETRY_HINT_SECONDS);
        let (message, retry_after) = (self.message(), (seconds > 0).then_some(seconds * 1000).or(default_delay));
        match self.get::<String>("status")?.as_str() {
            "Succ" => Ok(self),
            "Running" => Err(Outcome::Running { message, retry_after: retry_after.or(Some(1000)) }),
            "Fail" if message.is_empty() => {
                Err(Outcome::Failed { message: "the driver gave no reason".into(), retry_after })
            }
            "Fail" => Err(Outcome::Failed { message, retry_after }),
            other => Err(Outcome::failed(super::failure::unknown_status(other))),
        }
    }
}
