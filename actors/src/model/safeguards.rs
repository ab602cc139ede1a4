//! The settings without which a port must have no backends.

use serde::{Deserialize, Serialize};

use super::{Settings, SourceRanges};

const PROXY_PROTOCOL: &str = "proxyProtocol";

/// Those of a port's settings that keep clients out, or that change the bytes which a backend receives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Safeguards {
    pub ranges: SourceRanges,
    /// Without it, a backend would take a client's own bytes for the header.
    proxy_protocol: bool,
    tls: Tls,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tls {
    #[default]
    None,
    Server,
    Mutual,
}

impl Safeguards {
    /// The name by which drivers get a listener's certificates.
    pub const TLS: &str = "tls";

    pub fn of(settings: &Settings) -> Self {
        let is_mutual = |text| serde_json::from_str::<serde_json::Value>(text).is_ok_and(|tls| tls["mode"] == "mutual");
        Self {
            ranges: settings.source_ranges.clone(),
            proxy_protocol: settings.other.get(PROXY_PROTOCOL).is_some_and(|value| value == "true"),
            tls: match settings.other.get(Self::TLS) {
                Some(text) if is_mutual(text) => Tls::Mutual,
                Some(_) => Tls::Server,
                None => Tls::None,
            },
        }
    }

    /// What a listener is sure to have even if it has other settings than these: an HTTPS one has some certificate.
    pub(super) fn inherent_in(settings: &Settings) -> Self {
        Self { tls: Self::of(settings).tls.min(Tls::Server), ..Self::default() }
    }

    /// The names of their settings.
    pub fn names(&self) -> Vec<String> {
        self.missing_from(&Self::default())
    }

    /// The names of the settings in which `present` is weaker.
    pub(super) fn missing_from(&self, present: &Self) -> Vec<String> {
        let settings = [
            (Settings::SOURCE_RANGES, !self.ranges.covers(&present.ranges)),
            (PROXY_PROTOCOL, self.proxy_protocol && !present.proxy_protocol),
            (Self::TLS, self.tls > present.tls),
        ];
        settings.into_iter().filter(|(_, is_missing)| *is_missing).map(|(name, _)| name.to_owned()).collect()
    }

    /// What holds for a listener that has either these or the `other` ones.
    pub(super) fn or(&self, other: &Self) -> Self {
        Self {
            ranges: self.ranges.or(&other.ranges),
            proxy_protocol: self.proxy_protocol && other.proxy_protocol,
            tls: self.tls.min(other.tls),
        }
    }

    pub(super) fn without(mut self, names: &[String]) -> Self {
        for name in names {
            match name.as_str() {
                Settings::SOURCE_RANGES => self.ranges = SourceRanges::default(),
                PROXY_PROTOCOL => self.proxy_protocol = false,
                Self::TLS => self.tls = Tls::None,
                _ => {}
            }
        }
        self
    }
}
