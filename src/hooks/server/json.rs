//! Reading the JSON that callers send.

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// Go writes an unset map or list as `null`.
pub(super) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Decodes JSON that may hold a secret: the error says what was expected, never what was found.
pub(crate) fn decode_secret<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        let message = error.to_string();
        match message.rsplit_once(", expected ") {
            Some((_found, expected)) => anyhow!("expected {expected}"),
            None => anyhow!(message),
        }
    })
}
