//! A hook's reply, read as Go reads it: keys in any case, and `null` or nothing for the zero value.

use berth_actors::model::Attributes;
use berth_actors::model::balancer::{FailureKind, Outcome};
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
        if let Some(token) = token.filter(|token| !token.is_empty())
            && let Some(Value::String(message)) = reply.0.get_mut("msg")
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
        let seconds = self.get::<i64>("minRetryDelayInSeconds")?.clamp(0, MAX_RETRY_HINT_SECONDS);
        let message = self.message();
        let retry_after = (seconds > 0).then_some(seconds * 1000).or(default_delay);
        match self.get::<String>("status")?.as_str() {
            "Succ" => Ok(self),
            "Running" => Err(Outcome::Running { message, retry_after: retry_after.or(Some(1000)) }),
            "Fail" => {
                let message = if message.is_empty() { "the driver gave no reason".into() } else { message };
                Err(Outcome::Failed { kind: FailureKind::Other, message, retry_after })
            }
            other => {
                let shown = &other[..other.floor_char_boundary(40)];
                let message = format!("the reply's status is {shown:?}, not Succ, Fail or Running");
                Err(Outcome::failed_as(FailureKind::UnknownStatus, message))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_own_words_do_not_pass_for_another_kind_of_failure() {
        let kind = |body: &str| match Reply::parse(body.as_bytes(), None).unwrap().succeeded(None) {
            Err(Outcome::Failed { kind, .. }) => kind,
            _ => panic!("{body} is no failure"),
        };
        assert_eq!(kind(r#"{"status": "OK"}"#), FailureKind::UnknownStatus);
        assert_eq!(kind(r#"{"status": "Fail", "msg": "ensureBackend at http://cloud: down"}"#), FailureKind::Other);
    }

    /// `BERTH_FUZZ=n` tries that many replies.
    #[test]
    fn fuzzed_replies_are_refused_or_within_the_limits() {
        let rounds = std::env::var("BERTH_FUZZ").map_or(3000, |rounds| rounds.parse().unwrap());
        let long = format!("\"{}\"", "é".repeat(5000));
        let deep = "[".repeat(200);
        let long_map = format!("{{\"a\":{long}}}");
        let keys = ["status", "STATUS", "msg", "lbInfo", "backendAddr", "minRetryDelayInSeconds", ""];
        let values = [
            "\"Succ\"",
            "\"Running\"",
            "\"Fail\"",
            "null",
            "-9223372036854775808",
            "9223372036854775807",
            "1e999",
            "7",
            "{\"a\":null}",
            "{\"a\":1}",
            "\"a secret\"",
            "\"\\ud800\"",
            &long,
            &deep,
            &long_map,
        ];
        for seed in 0..rounds {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(..5);
            let field = |_| format!("\"{}\":{}", rng.choice(keys).unwrap(), rng.choice(values).unwrap());
            let mut body = format!("{{{}}}", (0..count).map(field).collect::<Vec<_>>().join(",")).into_bytes();
            if rng.u8(..4) == 0 {
                let at = rng.usize(..body.len());
                body[at] = rng.u8(..);
            }
            let Ok(reply) = Reply::parse(&body, Some("secret")) else { continue };
            assert!(!reply.message().contains("secret"), "seed {seed}");
            assert!(reply.map("lbInfo").unwrap_or_default().values().all(|value| value.len() <= MAX_MAP_BYTES));
            assert!(reply.address("backendAddr").ok().flatten().unwrap_or_default().len() <= MAX_ADDRESS_BYTES);
            if let Err(Outcome::Running { retry_after, .. } | Outcome::Failed { retry_after, .. }) =
                reply.succeeded(None)
            {
                assert!(retry_after.is_none_or(|wait| (1..=3_600_000).contains(&wait)), "seed {seed}");
            }
        }
    }
}
