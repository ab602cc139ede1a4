//! Which driver serves a balancer, as the log records it.

use std::fmt::{self, Display};

use berth_actors::model::{Attributes, Balancer, ObjectRef};
use serde::{Deserialize, Serialize};

use crate::api::{DriverSpec, Mode};

/// The failure of a call whose driver needs an API that this Berth does not serve.
pub const NOT_SERVED: &str = "its API group is not being served";

/// It is logged as JSON, so that a balancer can be cleaned up after its pool's object has gone.
/// It therefore names Secrets, and never holds one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Pool {
        driver: Box<DriverSpec>,
        mode: Mode,
    },
    /// One of LBCF's `LoadBalancerDriver` objects.
    Object {
        object: ObjectRef,
    },
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|_| format!("this Berth does not know the driver {text}"))
    }

    /// Its word in metrics.
    pub fn driver_name(&self) -> &'static str {
        match self {
            Self::Pool { driver, .. } => driver.name(),
            Self::Object { .. } => "lbcf",
        }
    }

    /// A name for the real balancer behind `handle`. Two pools that give the same one share it.
    pub fn identify(driver: &str, handle: &Attributes) -> Option<String> {
        match Self::parse(driver).ok()? {
            Self::Pool { driver, .. } => Some(format!("{} {}", driver.name(), driver.capabilities().identify(handle)?)),
            Self::Object { .. } => None,
        }
    }

    /// [`Self::identify`], for a balancer that Berth still manages.
    pub fn identify_recorded(balancer: &Balancer) -> Option<String> {
        if balancer.gone {
            return None;
        }
        Self::identify(&balancer.spec.driver, balancer.handle.as_deref()?)
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logged_text_is_written_again_as_it_was() {
        for text in [
            r#"{"driver":{"webhook":{"url":"http://a","secretName":"s","timeout":"5s","callsPerSecond":3}},"mode":"Direct"}"#,
            r#"{"driver":{"tencent":{"region":"r","secretName":"s","backendMode":"eni"}},"mode":"Delegate"}"#,
            r#"{"driver":{"alibaba":{"region":"r","secretName":"s","endpoint":"e"}},"mode":"InPlace"}"#,
            r#"{"driver":{"huawei":{"region":"r","projectId":"p","secretName":"s","controller":"openSource"}},"mode":"InPlace"}"#,
            r#"{"driver":{"service":{"provider":"kube-vip","ipFamily":"IPv4","labels":{"a":"b"}}},"mode":"Direct"}"#,
            r#"{"driver":{"fake":{}},"mode":"Delegate"}"#,
            r#"{"object":"loadbalancerdriver/kube-system/lbcf-clb"}"#,
        ] {
            assert_eq!(Reference::parse(text).unwrap().to_string(), text);
        }
    }
}
