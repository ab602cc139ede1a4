//! enforce-shared-lb's configuration file. Keys match in any case, and unknown ones are ignored.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use crate::api::DriverSpec;
use crate::cluster::{Labels, SecretData};

/// Of the pool that the file stands for, and of its Secret.
pub const NAME: &str = "enforce-shared-lb";
/// One more than a balancer's listeners, as `cloud.max` counts.
const USUAL_MAX: u64 = 51;
const DEFAULT_LABELS: [(&str, &str); 2] = [("lb_address_type", "internet"), ("q1autoops_type", "game-service")];

/// It has no `Debug`, since it holds credentials.
pub struct Config {
    pub host: String,
    pub port: u16,
    pub auto_clean: bool,
    pub labels: Labels,
    pub driver: DriverSpec,
    pub max_listeners: u32,
    pub parameters: Map<String, Value>,
    /// `None` for the `fake` cloud.
    pub credentials: Option<SecretData>,
    pub warnings: Vec<String>,
}

/// One object of the file. Its errors name a key and never quote a value, which may be a secret.
struct Section<'a> {
    path: String,
    fields: &'a Map<String, Value>,
}

impl<'a> Section<'a> {
    fn read<T>(&self, key: &str, expected: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let named = self.fields.iter().filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        let mut given = named.map(|(_, value)| value).filter(|value| !value.is_null() && *value != "");
        let Some(value) = given.next() else { return Ok(None) };
        ensure!(given.all(|other| other == value), "{}{key} is given twice, in different case", self.path);
        read(value).map(Some).ok_or_else(|| anyhow!("{}{key} must be {expected}", self.path))
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>> {
        self.read(key, "a string", |value| value.as_str().map(str::trim))
    }

    fn required(&self, key: &str) -> Result<&'a str> {
        self.text(key)?.with_context(|| format!("{}{key} is missing", self.path))
    }

    fn number(&self, key: &str, max: u64) -> Result<Option<u64>> {
        self.read(key, &format!("a whole number from 0 to {max}"), |value| {
            let whole = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0);
            let number = whole.map(|number| number as u64).or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| *number <= max)
        })
    }

    fn section(&self, key: &str) -> Result<Self> {
        let path = format!("{}{key}", self.path);
        let fields = self.read(key, "an object", Value::as_object)?.with_context(|| format!("{path} is missing"))?;
        Ok(Self { path: format!("{path}."), fields })
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(anyhow::Error::from);
        bytes.and_then(|bytes| Self::parse(&bytes)).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let file: Value = serde_json::from_str(&decode(bytes)?).context("it is not JSON")?;
        let top = Section { path: String::new(), fields: file.as_object().context("it must be one JSON object")? };
        let cloud = top.section("cloud")?;
        let (driver, credentials) = driver(&cloud)?;
        let request = cloud.section("config")?;

        let mut warnings = Vec::new();
        if request.text("InstanceChargeType")?.is_some_and(|kind| kind.eq_ignore_ascii_case("PayBySpec")) {
            let advice = "use PayByCLCU, without LoadBalancerSpec";
            warnings.push(format!("cloud.config asks for PayBySpec, which Alibaba Cloud no longer sells; {advice}"));
        }
        let max = match cloud.number("max", 1001)? {
            None | Some(0) => {
                warnings.push(format!(
                    "without cloud.max, enforce-shared-lb gave each Service its own balancer; Berth takes it as {USUAL_MAX}"
                ));
                USUAL_MAX
            }
            Some(1) => bail!("cloud.max must be at least 2, since a balancer holds one port fewer"),
            Some(max) => max,
        };
        let labels =
            top.read("labels", "an object of strings", |labels| serde_json::from_value(labels.clone()).ok())?;
        let labels = labels.unwrap_or_else(|| DEFAULT_LABELS.map(|(key, value)| (key.into(), value.into())).into());
        check_labels(&labels)?;
        let flag = |value: &Value| value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok());
        Ok(Self {
            host: top.text("addr")?.unwrap_or("0.0.0.0").trim_matches(['[', ']']).to_owned(),
            port: top.number("port", u16::MAX.into())?.unwrap_or(8080) as u16,
            auto_clean: top.read("auto_clean", "true or false", flag)?.unwrap_or(false),
            labels,
            driver,
            max_listeners: max as u32 - 1,
            // The API server drops nulls, so with them the pool would never look up to date.
            parameters: crate::api::lenient(request.fields.clone().into()).map_err(anyhow::Error::msg)?,
            credentials,
            warnings,
        })
    }
}

/// One that no Service can have would make every Service opt out.
fn check_labels(labels: &Labels) -> Result<()> {
    let is_plain = |text: &str| text.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char));
    for (key, value) in labels {
        let is_possible = !key.is_empty() && key.splitn(2, '/').all(is_plain) && is_plain(value);
        ensure!(is_possible, "labels has {key:?}: {value:?}, but a label has only letters, digits, '-', '_' and '.'");
    }
    Ok(())
}

fn driver(cloud: &Section) -> Result<(DriverSpec, Option<SecretData>)> {
    let name = cloud.required("name")?.to_lowercase();
    let request = cloud.section("config")?;
    let mut spec = match name.as_str() {
        "fake" => return Ok((serde_json::from_value(json!({"fake": {}}))?, None)),
        "alibaba" => json!({"region": request.required("RegionId").or_else(|e| request.text("region")?.ok_or(e))?}),
        "tencent" => json!({"region": request.required("region")?}),
        "huawei" => json!({"region": request.required("region")?, "projectId": request.required("project_id")?}),
        _ => bail!("cloud.name is {name:?}, but must be alibaba, huawei, tencent or fake"),
    };
    spec["secretName"] = NAME.into();
    spec["endpoint"] = cloud.text("endpoint")?.into();
    let keys = [("accessKeyId", "access_key_id"), ("accessKeySecret", "access_key_secret")];
    let credentials = keys.into_iter().map(|(ours, theirs)| Ok((ours.to_owned(), cloud.required(theirs)?.to_owned())));
    Ok((serde_json::from_value(json!({name: spec}))?, Some(credentials.collect::<Result<_>>()?)))
}

/// Windows editors add a byte order mark, and PowerShell writes UTF-16.
fn decode(bytes: &[u8]) -> Result<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.context("it is neither UTF-8 nor UTF-16 with a byte order mark")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{
        "addr": "127.0.0.1", "port": 9000, "auto_clean": true, "redis": "unused", "labels": {"Tier": "game"},
        "cloud": {
            "name": "alibaba", "max": 7, "access_key_id": "an-id", "access_key_secret": "a-secret",
            "config": {"RegionId": "test-1", "InstanceChargeType": "PayBySpec", "Address": null}
        }
    }"#;

    #[test]
    fn everyday_variants_read_alike() {
        let shouted = ["addr", "auto_clean", "cloud", "max", "access_key_id", "config", "RegionId"]
            .iter()
            .fold(FILE.to_owned(), |file, key| file.replace(key, &key.to_uppercase()));
        let texts = [FILE.into(), format!("\u{feff}{FILE}"), FILE.replace('\n', "\r\n"), shouted];
        let wide = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
            let config = Config::parse(&bytes).unwrap();
            assert_eq!((&*config.host, config.port, config.auto_clean), ("127.0.0.1", 9000, true));
            assert_eq!((config.max_listeners, config.parameters.len(), &*config.labels["Tier"]), (6, 2, "game"));
            assert!(matches!(&config.driver, DriverSpec::Alibaba(spec) if spec.region == "test-1"));
            assert_eq!(config.credentials.unwrap()["accessKeyId"], "an-id");
            assert!(config.warnings[0].contains("PayBySpec"));
        }
    }

    #[test]
    fn a_wrong_file_names_the_cause_and_no_secret() {
        let cases = [
            ("9000,", "9000", "not JSON: expected `,` or `}` at line 2"),
            ("9000", "70000", "port must be a whole number from 0 to 65535"),
            ("\"cloud\"", "\"clod\"", "cloud is missing"),
            ("alibaba", "aws", "cloud.name is \"aws\""),
            ("alibaba", "huawei", "cloud.config.region is missing"),
            ("RegionId", "Zone", "cloud.config.RegionId is missing"),
            ("game", "game ", "a label has only letters"),
            (": 7", ": 1", "cloud.max must be at least 2"),
            ("\"redis\"", "\"Port\"", "port is given twice"),
            ("\"a-secret\"", "[\"a-secret\"]", "cloud.access_key_secret must be a string"),
            ("an-id", "", "cloud.access_key_id is missing"),
        ];
        for (right, wrong, cause) in cases {
            let message = format!("{:#}", Config::parse(FILE.replace(right, wrong).as_bytes()).err().unwrap());
            assert!(message.contains(cause) && !message.contains("a-secret"), "{message}");
        }
    }
}
