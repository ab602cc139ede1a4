//! The public form of a driver's reference. It can gain no variant, so Berth itself uses `Reference`.

use std::fmt::{self, Display};

use berth_actors::model::ObjectRef;
use serde::{Deserialize, Serialize};

use super::DriverKind;
use crate::api::{DriverFields, DriverSpec, Mode};

/// Which driver serves a balancer, as the log records it. It knows the drivers of [`DriverSpec`].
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
        let Self::Pool { driver, .. } = self else { return "lbcf" };
        let fields = driver.fields();
        DriverKind::ALL.iter().map(|(name, _)| *name).find(|name| fields.contains_key(*name)).unwrap_or("none")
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
        match self {
            Self::Pool { driver, mode } => driver.kind()?.check(*mode),
            Self::Lbcf { .. } => Ok(()),
        }
    }
}

impl Display for DriverRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl DriverSpec {
    pub fn secret_name(&self) -> Option<&str> {
        let Self { webhook, tencent, alibaba, huawei, fake: _ } = self;
        let names = [
            tencent.as_ref().map(|spec| &spec.secret_name),
            alibaba.as_ref().map(|spec| &spec.secret_name),
            huawei.as_ref().map(|spec| &spec.secret_name),
            webhook.as_ref().and_then(|spec| spec.secret_name.as_ref()),
        ];
        names.into_iter().flatten().next().map(String::as_str)
    }

    pub(crate) fn kind(&self) -> Result<DriverKind, String> {
        DriverKind::of(&self.fields())
    }

    fn fields(&self) -> DriverFields {
        serde_json::to_value(self).and_then(serde_json::from_value).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::Reference;

    #[test]
    fn the_successor_reads_and_writes_the_same_text() {
        for text in [
            r#"{"driver":{"webhook":{"url":"http://a","secretName":"s","timeout":"5s","callsPerSecond":3}},"mode":"Direct"}"#,
            r#"{"driver":{"tencent":{"region":"r","secretName":"s","backendMode":"eni"}},"mode":"Delegate"}"#,
            r#"{"driver":{"alibaba":{"region":"r","secretName":"s","endpoint":"e"}},"mode":"InPlace"}"#,
            r#"{"driver":{"huawei":{"region":"r","projectId":"p","secretName":"s","controller":"openSource"}},"mode":"InPlace"}"#,
            r#"{"driver":{"fake":{}},"mode":"Delegate"}"#,
            r#"{"object":"loadbalancerdriver/kube-system/lbcf-clb"}"#,
        ] {
            assert_eq!(DriverRef::parse(text).unwrap().to_string(), text);
            assert_eq!(Reference::parse(text).unwrap().to_string(), text);
        }
    }
}
