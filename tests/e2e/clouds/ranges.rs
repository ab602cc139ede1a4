//! Source ranges, where the cloud's own controller makes the listeners and Berth cannot have them enforced.

use super::controller::Kind;
use super::site::{PATIENT, Site, on_each, start};
use crate::support::manifests::annotated;
use crate::support::*;

fn has_listener(site: &Site<'_>, port: &str) -> bool {
    site.listeners().concat().iter().any(|listener| listener.starts_with(port))
}

/// Whether a listener on this port leads to a node port that a Service has.
async fn leads_anywhere(site: &Site<'_>, port: &str) -> Result<bool> {
    let carriers = site.carriers("web").await?;
    Ok(has_listener(site, port) && carriers.iter().any(|service| service["spec"]["ports"][0]["nodePort"].is_number()))
}

async fn closes_and_opens_again(site: &Site<'_>, restriction: Value) -> Result<()> {
    site.patch("web", restriction).await?;
    site.until("the port to close", async || Ok(ensure!(!leads_anywhere(site, "81 ").await?))).await?;
    site.cluster.shows("portclaims", &site.claim("web"), "NotEnforceable", "only mode Direct").await?;
    site.let_controller_act().await?;
    site.cluster.settled().await?;
    ensure!(!leads_anywhere(site, "81 ").await?, "it has opened again");

    site.patch("web", annotated(json!({"berth.dev/source-ranges": null}))).await?;
    // One controller leaves its listener behind.
    if !has_listener(site, "81 ") {
        site.cluster.warns(&site.claim("web"), "Ready", "has yet to make its listeners").await?;
    }
    site.until("the port to open", async || Ok(ensure!(leads_anywhere(site, "81 ").await?))).await?;
    site.ready_on(&site.claim("web"), &[81]).await?;
    site.has(&[&["80 stays", "81 web"]]).await
}

#[apply(on_the_rig)]
async fn an_open_port_that_gets_ranges_is_taken_off_its_instance() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    for mode in ["Delegate", "InPlace"] {
        on_each(&cluster, &Kind::ALL, mode, async |site| {
            site.join("stays", &["80"], &[80]).await?;
            site.join("web", &["80"], &[81]).await?;
            site.has(&[&["80 stays", "81 web"]]).await?;
            closes_and_opens_again(site, annotated(json!({"berth.dev/source-ranges": "10.0.0.0/8"}))).await?;
            if mode == "InPlace" {
                closes_and_opens_again(site, json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}})).await?;
                let web = format!("service/{}", site.path("web"));
                cluster.tells(&["history", "--object", &web], &format!("Berth rewrote {web}: ")).await?;
            }
            Ok(ensure!(site.harm().await.is_empty(), "{:?}", site.harm().await))
        })
        .await?;
    }
    cluster.finish().await
}
