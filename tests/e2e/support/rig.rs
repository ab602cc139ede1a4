//! The chart, installed on a simulated API server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_rig::{ApiServer, Machine, simulate};
use berth_sandbox::{NAMESPACE, Tools};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::chart::{ACCOUNT, APIS, Rendered};
use super::gateway;
use super::objects::Objects;

#[derive(Clone)]
pub struct Installation {
    pub api_server: ApiServer,
    /// The chart's arguments of `berth run`.
    pub args: Vec<String>,
}

impl Installation {
    /// A new API server with the CRDs and the roles that these APIs need.
    pub fn of(apis: &[&str]) -> Result<Self> {
        static FIRST: Mutex<BTreeMap<String, Installation>> = Mutex::new(BTreeMap::new());
        let mut first = FIRST.lock();
        let key = apis.join(",");
        if !first.contains_key(&key) {
            // In a simulation of its own, so that no run depends on whether it came first.
            let installed = std::thread::scope(|scope| scope.spawn(|| simulate(0, install(apis))).join());
            first.insert(key.clone(), installed.unwrap()?);
        }
        Ok(Self { api_server: first[&key].api_server.fork(), args: first[&key].args.clone() })
    }

    pub fn machine(&self, name: &str) -> Result<Machine> {
        Machine::new(name, &self.api_server, NAMESPACE, ACCOUNT)
    }
}

async fn install(apis: &[&str]) -> Result<Installation> {
    let api_server = ApiServer::default();
    let objects = Objects::new(api_server.client());
    objects.apply([json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})]).await?;
    let printed = std::process::Command::new(env!("CARGO_BIN_EXE_berth")).arg("crds").args(APIS).output()?;
    ensure!(printed.status.success(), "{}", String::from_utf8(printed.stderr)?);
    objects.apply(simulated_crds(&String::from_utf8(printed.stdout)?)?).await?;
    if apis.contains(&"gateway") {
        objects.apply(simulated_crds(&gateway::usual_crds()?)?).await?;
    }
    let chart = Rendered::with(&Tools::find()?, apis)?;
    chart.create_account(&api_server.client()).await?;
    Ok(Installation { api_server, args: chart.args()? })
}

/// Without the texts that the simulated API server ignores. Berth reads a CRD at each deletion of one of its objects.
pub fn simulated_crds(yaml: &str) -> Result<Vec<Value>> {
    fn shorten(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(shorten),
            Value::Object(fields) => {
                fields.retain(|field, value| field != "description" || !value.is_string());
                fields.remove("x-kubernetes-validations");
                fields.values_mut().for_each(shorten);
            }
            _ => {}
        }
    }
    let mut crds: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    crds.iter_mut().for_each(shorten);
    Ok(crds)
}
