//! The AWS Load Balancer Controller, with moto as AWS.

use std::process::Command;

use berth_sandbox::free_port;

use super::churn::{self, Targets};
use super::cloud::Cloud;
use super::programs;
use crate::support::*;

async fn start() -> Result<Cloud> {
    let mut cloud = Cloud::without_provider().await?;
    let moto = start_moto(&mut cloud).await?;
    cloud.start_keeper("aws", &["--moto", &moto]).await?;
    cloud.cluster.plane.apply_crds(&programs::aws_crds()?).await?;

    // It does not start without a certificate, though nothing calls its webhooks here.
    let folder = cloud.cluster.dir.path();
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    std::fs::write(folder.join("tls.crt"), cert.pem())?;
    std::fs::write(folder.join("tls.key"), signing_key.serialize_pem())?;

    let mut controller = programs::command("aws-controller");
    controller.arg("--webhook-cert-dir").arg(folder).arg(format!("--webhook-bind-port={}", free_port()?));
    controller.arg("--kubeconfig").arg(cloud.cluster.plane.kubeconfig()).args([
        "--cluster-name=test",
        "--aws-region=us-east-1",
        "--aws-vpc-tags=Name=test",
        "--enable-leader-election=false",
        "--metrics-bind-addr=0",
        "--health-probe-bind-addr=0",
        "--enable-shield=false",
        "--enable-waf=false",
        "--enable-wafv2=false",
        // moto lacks it.
        "--feature-gates=LBCapacityReservation=false",
    ]);
    controller.env_clear().envs([
        ("AWS_ENDPOINT_URL", cloud.url.as_str()),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    cloud.spawn("aws-controller", controller)?;
    Ok(cloud)
}

async fn start_moto(cloud: &mut Cloud) -> Result<String> {
    let port = free_port()?.to_string();
    let url = format!("http://127.0.0.1:{port}");
    let mut command = Command::new(programs::python_with_moto()?);
    command.arg(programs::source("aws/cloud.py")).args(["--host", "127.0.0.1", "--port", &port]);
    let is_up = async || Ok(http_client().get(format!("{url}/moto-api/")).send().await.map(drop)?);
    cloud.spawn("moto", command)?.wait_for("moto", is_up).await?;
    Ok(url)
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_seeded_run_with_nodes_as_targets_replaces_and_empties_no_neighbours_listener() -> Result<()> {
    let cloud = start().await?;
    cloud.apply_pool(json!({"provider": "aws"}), json!({})).await?;
    let outcome = churn::run(&cloud, Targets::Nodes).await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_seeded_run_with_pods_as_targets_replaces_and_empties_no_neighbours_listener() -> Result<()> {
    let cloud = start().await?;
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-security-groups": "test"});
    let driver = json!({"provider": "aws-ip", "annotations": annotations, "registrationDelay": "1s"});
    cloud.apply_pool(driver, json!({})).await?;
    let outcome = churn::run(&cloud, Targets::Pods).await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_balancer_takes_no_more_ports_than_its_security_group_has_rules_for() -> Result<()> {
    let cloud = start().await?;
    let ranges: Vec<_> = (0..20).map(|index| format!("198.51.100.{}/32", 2 * index)).collect();
    let pool = json!({"listener": {"sourceRanges": ranges}});
    cloud.apply_pool(json!({"provider": "aws"}), pool).await?;
    let outcome = async {
        let mut held = Vec::new();
        for index in 0..4 {
            held.extend(cloud.serves(&format!("app{index}"), &[&format!("701{index}")]).await?);
        }
        Ok(ensure!(held == ["edge-1/tcp-7010", "edge-1/tcp-7011", "edge-1/tcp-7012", "edge-2/tcp-7013"], "{held:?}"))
    };
    let outcome = outcome.await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_udp_port_opens_on_the_number_of_the_placeholder() -> Result<()> {
    let cloud = start().await?;
    cloud.apply_pool(json!({"provider": "aws"}), json!({})).await?;
    let outcome = async { cloud.has_exactly(&cloud.serves("game", &["7000/UDP"]).await?).await }.await;
    cloud.finish(outcome).await
}
