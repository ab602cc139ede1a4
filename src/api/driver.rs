//! A pool's `driver`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AlibabaSpec, Duration, HuaweiSpec, ServiceSpec, TencentSpec, lenient};

/// A built-in driver, with its settings. The log holds its JSON, and any change to that text reads
/// as a change of driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DriverSpec {
    Webhook(WebhookSpec),
    Tencent(TencentSpec),
    Alibaba(AlibabaSpec),
    Huawei(HuaweiSpec),
    Service(ServiceSpec),
    Fake(FakeSpec),
}

impl DriverSpec {
    /// Its field in a pool's `driver`, and its word in metrics and messages.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Webhook(_) => "webhook",
            Self::Tencent(_) => "tencent",
            Self::Alibaba(_) => "alibaba",
            Self::Huawei(_) => "huawei",
            Self::Service(_) => "service",
            Self::Fake(_) => "fake",
        }
    }
}

/// The drivers that a pool names. An old API server lets through none or several. Such a pool is
/// invalid, but the rest of its spec can still be read.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Fields")]
#[schemars(with = "Fields")]
pub struct DriverChoice(Vec<Result<DriverSpec, String>>);

impl DriverChoice {
    /// The pool's one driver. The error is a sentence for the pool's status.
    pub fn get(&self) -> Result<&DriverSpec, String> {
        match self.0.as_slice() {
            [only] => only.as_ref().map_err(String::clone),
            _ => Err("give exactly one kind of driver".into()),
        }
    }

    /// Its settings, if it is the `service` driver.
    pub fn service(&self) -> Option<&ServiceSpec> {
        if let Ok(DriverSpec::Service(spec)) = self.get() { Some(spec) } else { None }
    }
}

impl From<DriverSpec> for DriverChoice {
    fn from(driver: DriverSpec) -> Self {
        Self(vec![Ok(driver)])
    }
}

impl Serialize for DriverChoice {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = self.0.iter().flatten().map(|driver| (driver.name(), json!(driver)[driver.name()].take()));
        serializer.collect_map(fields)
    }
}

// A `driver` as it is written, and as the CRD shows it.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "struct DriverSpec")]
struct Fields {
    /// A server that speaks the webhook protocol, such as `berth driver nginx`.
    webhook: Option<WebhookSpec>,
    /// Tencent Cloud CLB.
    tencent: Option<TencentSpec>,
    /// Alibaba Cloud SLB, for Delegate and InPlace.
    alibaba: Option<AlibabaSpec>,
    /// Huawei Cloud ELB, for Delegate and InPlace.
    huawei: Option<HuaweiSpec>,
    /// The cluster's own LoadBalancer Services, whatever serves them.
    #[schemars(with = "Option<ServiceSpec>")]
    service: Option<Value>,
    /// Makes ids and nothing else, for trying Delegate and InPlace.
    fake: Option<FakeSpec>,
}

impl From<Fields> for DriverChoice {
    fn from(Fields { webhook, tencent, alibaba, huawei, service, fake }: Fields) -> Self {
        let drivers = [
            webhook.map(DriverSpec::Webhook),
            tencent.map(DriverSpec::Tencent),
            alibaba.map(DriverSpec::Alibaba),
            huawei.map(DriverSpec::Huawei),
            fake.map(DriverSpec::Fake),
        ];
        // A provider that only a newer CRD knows makes the pool invalid, and not unreadable.
        let service = service.map(|spec| lenient(json!({"service": spec})).map_err(|cause| format!("driver.{cause}")));
        Self(drivers.into_iter().flatten().map(Ok).chain(service).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookSpec {
    /// Hooks are posted to this URL with their name appended.
    #[schemars(pattern(r"^https?://[^@\s]+$"), length(max = 2048))]
    pub url: String,
    /// A Secret in Berth's namespace, with a bearer `token`, a `ca.crt`, or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// How long one call may take; 10s unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// The most calls to start in a second, over all balancers; no limit unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub calls_per_second: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FakeSpec {}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(driver: Value) -> Result<DriverSpec, String> {
        let choice: DriverChoice =
            serde_path_to_error::deserialize(driver).map_err(|error| format!("driver.{error}"))?;
        choice.get().cloned()
    }

    #[test]
    fn a_pool_names_exactly_one_driver() {
        assert_eq!(read(json!({"fake": {}, "webhook": null})).unwrap().name(), "fake");
        for unclear in [json!({}), json!({"other": {}}), json!({"fake": {}, "webhook": {"url": "http://a"}})] {
            assert_eq!(read(unclear).unwrap_err(), "give exactly one kind of driver");
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        let cause = read(json!({"webhook": {"url": 7}})).unwrap_err();
        assert!(cause.starts_with("driver.webhook.url: invalid type"), "{cause}");
    }

    #[test]
    fn an_unknown_provider_leaves_the_pool_readable() {
        let choice: DriverChoice = serde_json::from_value(json!({"service": {"provider": "new"}})).unwrap();
        let cause = choice.get().unwrap_err();
        assert!(cause.starts_with("driver.service.provider: unknown variant"), "{cause}");
    }

    #[test]
    fn a_choice_is_written_as_it_was_read() {
        let written = json!({"webhook": {"url": "http://a"}, "service": {"provider": "k3s"}});
        let choice: DriverChoice = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(json!(choice), written);
    }
}
