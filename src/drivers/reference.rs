use std::fmt::{self, Display};

use berth_actors::model::ObjectRef;
use serde::{Deserialize, Serialize};

use super::webhook;
use crate::api::{DriverSpec, Mode};

/// Which driver serves a balancer. It is logged as JSON, so that a balancer can be cleaned up after
/// its pool's object has gone, and so it only ever names Secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "it is only parsed, used and dropped")]
pub enum DriverRef {
    Pool {
        driver: DriverSpec,
        mode: Mode,
    },
    /// A `LoadBalancerDriver`.
    Lbcf {
        object: ObjectRef,
    },
}

impl DriverRef {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|_| format!("this Berth does not know the driver {text}"))
    }

    /// A word for metrics and messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pool { driver, .. } => driver.kinds().next().unwrap_or("none"),
            Self::Lbcf { .. } => "lbcf",
        }
    }

    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.mode() == other.mode()
    }

    pub fn mode(&self) -> Mode {
        match self {
            Self::Pool { mode, .. } => *mode,
            Self::Lbcf { .. } => Mode::Direct,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let Self::Pool { driver, mode } = self else { return Ok(()) };
        match (self.kind(), mode) {
            _ if driver.kinds().count() != 1 => Err("give exactly one kind of driver".into()),
            ("webhook", Mode::Delegate | Mode::InPlace) => {
                Err(format!("mode {mode} needs a cloud's own controller, so it needs a cloud driver or fake"))
            }
            (kind @ ("alibaba" | "huawei" | "fake"), Mode::Direct) => Err(format!(
                "the {kind} driver makes no listeners, so it cannot serve mode Direct; use Delegate or InPlace"
            )),
            _ => driver.webhook.as_ref().map_or(Ok(()), webhook::check),
        }
    }
}

impl DriverSpec {
    pub fn secret_name(&self) -> Option<&str> {
        let Self { webhook, tencent, alibaba, huawei, .. } = self;
        let clouds = [
            tencent.as_ref().map(|c| &c.secret_name),
            alibaba.as_ref().map(|c| &c.secret_name),
            huawei.as_ref().map(|c| &c.secret_name),
        ];
        clouds
            .into_iter()
            .flatten()
            .chain(webhook.iter().flat_map(|webhook| &webhook.secret_name))
            .next()
            .map(String::as_str)
    }

    fn kinds(&self) -> impl Iterator<Item = &'static str> {
        let kinds = [
            ("webhook", self.webhook.is_some()),
            ("tencent", self.tencent.is_some()),
            ("alibaba", self.alibaba.is_some()),
            ("huawei", self.huawei.is_some()),
            ("fake", self.fake.is_some()),
        ];
        kinds.into_iter().filter_map(|(kind, is_given)| is_given.then_some(kind))
    }
}

impl Display for DriverRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
