//! What `berth doctor` checks of LBCF's objects.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::capabilities::lbcf::SYSTEM;
use crate::cluster::watch::Watch;
use crate::cluster::{Custom, Kube, Object, Resource};
use crate::doors::Check;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub async fn check_drivers(kube: &Kube, resource: &'static Resource) -> Vec<Check> {
    let drivers = match Watch::new(kube, resource).list().await {
        Ok((drivers, _)) => drivers,
        Err(error) => return vec![(resource.qualified(), Err(error.into()))],
    };
    let mut checks = Vec::new();
    for driver in drivers {
        checks.push((driver.meta.object.to_string(), check_driver(&driver).await));
    }
    checks
}

/// LBCF's drivers need have no hook that is safe to call, so this only connects.
async fn check_driver(driver: &Object<Custom<Value, Value>>) -> Result<String> {
    let url = driver.get().and_then(|driver| driver.spec["url"].as_str()).unwrap_or_default();
    let url = url::Url::parse(url).context("its url is invalid; make it anew with a correct one")?;
    if driver.meta.namespace() != SYSTEM {
        return Ok("it is a tenant's, so it was not dialled".into());
    }
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    let connected = tokio::time::timeout(CONNECT_DEADLINE, tokio::net::TcpStream::connect(&address)).await;
    let connected = connected.map_err(std::io::Error::from).flatten();
    connected.with_context(|| format!("check that the driver runs at {address}"))?;
    Ok(format!("{address} takes connections"))
}
