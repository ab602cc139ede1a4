//! A class's status: whether its pool can be used, and whether Berth knows the cluster's Gateway API.

use berth_actors::model::ObjectRef;
use serde_json::{Value, json};

use super::conditions::{self, ACCEPTED, SUPPORTED_VERSION};
use super::fields::put;
use crate::api::Problem;
use crate::cluster::{ApiError, CRDS, Kube};
use crate::doors::gateway::api::{CLASSES, CONTROLLER, GATEWAYS};
use crate::doors::gateway::class;
use crate::doors::gateway::tables::TABLES;
use crate::reconcile::status::Writer;

const BUNDLE_ANNOTATION: &str = "gateway.networking.k8s.io/bundle-version";
/// The newest release 1.N that Berth was written against.
const NEWEST_MINOR: u32 = 6;
/// Earlier releases lack `supportedFeatures`, or give it another shape.
const FIRST_MINOR_WITH_FEATURES: u32 = 4;
const FEATURES: [&str; 5] = ["Gateway", "GatewayStaticAddresses", "ReferenceGrant", "TCPRoute", "UDPRoute"];

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let found = writer.read_and_follow(|_, reader| {
        let found = reader.part(&TABLES).classes.get(object)?;
        let class = found.get().filter(|class| class.spec.controller_name == CONTROLLER)?;
        let accepted =
            class::pool_of(reader, &class.spec).map(|pool| format!("its new Gateways claim from pool {pool}"));
        Some((found.meta.clone(), class.status.clone().unwrap_or_default(), accepted))
    });
    let Some((meta, old, accepted)) = found else { return Ok(()) };
    let bundle = bundle_version(&writer.env.kube).await?;
    let minor = bundle.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    let supported = match minor {
        Some(..=NEWEST_MINOR) => Ok(format!("Berth knows Gateway API {bundle}")),
        _ => Err(Problem::new(
            "UnsupportedVersion",
            format!(
                "Berth knows Gateway API v1.0 to v1.{NEWEST_MINOR}, and serves the version {bundle:?} as best it can"
            ),
        )),
    };
    let new = vec![conditions::of(ACCEPTED, accepted), conditions::of(SUPPORTED_VERSION, supported)];
    let mut status = json!({"conditions": conditions::merged(new, &old["conditions"], &meta)});
    if minor >= Some(FIRST_MINOR_WITH_FEATURES) {
        status["supportedFeatures"] = FEATURES.iter().map(|name| json!({"name": name})).collect();
    }
    put(writer, &CLASSES, &meta, &old, status).await
}

async fn bundle_version(kube: &Kube) -> Result<String, ApiError> {
    let crd: Value = kube.get(&CRDS, &CRDS.object("", &GATEWAYS.qualified())).await?.unwrap_or_default();
    Ok(crd["metadata"]["annotations"][BUNDLE_ANNOTATION].as_str().unwrap_or_default().to_owned())
}
