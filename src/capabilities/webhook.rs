//! The `webhook` driver.

use std::time::Duration;

use berth_actors::model::Attributes;
use serde_json::json;

use super::Capabilities;
use crate::api::WebhookSpec;
use crate::hooks::Client;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(300);

impl Capabilities for WebhookSpec {
    fn makes_listeners(&self) -> bool {
        true
    }

    fn secret_name(&self) -> Option<&str> {
        self.secret_name.as_deref()
    }

    fn check(&self) -> Result<(), String> {
        Client::new(&self.url)?;
        timeout(self)?;
        Ok(())
    }

    /// Only the whole `lbInfo` names a balancer. An address alone may repeat.
    fn identify(&self, handle: &Attributes) -> Option<String> {
        let url = url::Url::parse(&self.url).ok()?;
        Some(format!("{} {}", url.as_str().trim_end_matches('/'), json!(handle)))
    }
}

/// How long one call may take.
pub fn timeout(spec: &WebhookSpec) -> Result<Duration, String> {
    let Some(given) = &spec.timeout else { return Ok(DEFAULT_TIMEOUT) };
    let timeout = Duration::from_millis(given.millis()?.unsigned_abs());
    if timeout.is_zero() || timeout > MAX_TIMEOUT {
        Err("the webhook's timeout must be above 0 and at most 5m".into())
    } else {
        Ok(timeout)
    }
}
