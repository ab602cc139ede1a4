//! Gateway API's own tests of TCPRoute and UDPRoute, from the release that `go.mod` pins.

mod manifests;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use berth_sandbox::Tools;
use berth_sandbox::nodes::Image;
use berth_sandbox::nodes::addresses::routed;

use crate::support::manifests::pool;
use crate::support::*;

/// kube-proxy has no weights.
const WEIGHTED: &str = "TCPRouteWeightedRouting,UDPRouteWeightedRouting";
const ECHO_IMAGE: &str = "registry.k8s.io/gateway-api/echo-basic";
const CRDS: [&str; 10] = [
    "backendtlspolicies",
    "gatewayclasses",
    "gateways",
    "grpcroutes",
    "httproutes",
    "listenersets",
    "referencegrants",
    "tcproutes",
    "tlsroutes",
    "udproutes",
];

#[test]
#[ignore = "it builds a large Go program; run `cargo conformance`"]
fn the_upstream_route_tests_pass() -> Result<()> {
    let (module, folder) = (gateway::module(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("conformance/"));
    module.go(&["build", "-o", folder.to_str().unwrap(), "tool"])?;
    module.go(&["test", "-c", "-o", folder.to_str().unwrap(), "."])?;
    manifests::copy_and_edit(&module.source("sigs.k8s.io/gateway-api/conformance")?, &folder)?;
    let (crds, elsewhere) = (gateway::crds("standard", &CRDS)?, tempfile::tempdir()?);
    // A program keeps its path in an image, and CoreDNS's pod mounts a volume over /root.
    let coredns = elsewhere.path().join("coredns");
    std::fs::copy(Tools::extra("coredns", "coredns=1.8.4")?, &coredns)?;

    on_nodes(async |rig| {
        for tag in ["v1.5.1", "v1.6.0-dev.2"] {
            let image = Image::new(&format!("{ECHO_IMAGE}:{tag}"), &["echo"]).stopped_by_sigkill();
            rig.cluster.load(&image.program("echo", &folder.join("echo-basic"))?).await?;
        }
        let image = Image::new("registry.k8s.io/coredns/coredns:v1.12.2", &["coredns"]).user("0:0");
        rig.cluster.load(&image.program("coredns", &coredns)?).await?;
        rig.cluster.kubectl(&["apply", "--server-side", "-f", "-"], &crds).await?;
        rig.cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        rig.install_with_agent(&["apis.gateway=true", "gatewayClass.pool=shared"]).await?;

        // A connection that comes before kube-proxy has the port is never answered, since its node remembers it. The
        // suite dials again only when one has failed, which by default takes longer than a test may.
        rig.cluster.run("sh", &["-c", "echo 1 > /proc/sys/net/ipv4/tcp_syn_retries"], "").await?;

        // The tests use the same ports again and again.
        for (name, first, has_agent) in [("shared", 1, false), ("with-agent", 3, true)] {
            let service =
                json!({"provider": "static", "addresses": [routed(first), routed(first + 1)], "agent": has_agent});
            let driver = json!({"webhook": null, "service": service});
            let spec = json!({"driver": driver, "create": {"max": 2}, "reclaimPolicy": "Delete", "portCooldown": "0s"});
            rig.apply([pool(name, "", spec)]).await?;
        }
        rig.nginx_pool("edge", json!({})).await?;
        rig.apply([gateway::class("nginx", "edge"), gateway::class("agent", "with-agent")]).await?;

        let on_agent = run_suite(rig, &folder, "agent", "^(TCP|UDP)RouteWeighted", "").await?;
        let on_service = run_suite(rig, &folder, "berth", "^(TCP|UDP)Route", WEIGHTED).await?;
        let on_nginx = run_suite(rig, &folder, "nginx", "^(TCP|UDP)RouteWeighted", "").await?;
        eprintln!("passed on kube-proxy: {on_service:#?}\non nginx: {on_nginx:#?}\non the agent: {on_agent:#?}");
        assert_eq!([on_service.len(), on_nginx.len(), on_agent.len()], [15, 2, 2]);
        let own = "gateway-conformance-infra gateway-conformance-app-backend gateway-conformance-web-backend";
        rig.cluster.kubectl(&[vec!["delete", "namespaces"], own.split(' ').collect()].concat(), "").await.map(drop)
    })
}

/// Returns the names of the tests that passed.
async fn run_suite(rig: &Rig, folder: &Path, class: &str, pattern: &str, skipped: &str) -> Result<BTreeSet<String>> {
    let mut suite = rig.cluster.command(folder.join("conformance.test"));
    suite.env("MANIFESTS", folder).args([
        "-test.v",
        "-test.timeout=40m",
        &format!("-test.run=TestConformance/{pattern}"),
    ]);
    suite.args([format!("--gateway-class={class}"), format!("--skip-tests={skipped}")]);
    suite.args(["--supported-features=Gateway,ReferenceGrant,TCPRoute,UDPRoute", "--cleanup-base-resources=false"]);
    let mut suite = suite.stdout(Stdio::piped()).spawn()?;
    let read = move || {
        let mut passed = BTreeSet::new();
        for line in BufReader::new(suite.stdout.take().unwrap()).lines() {
            let line = line?;
            eprintln!("{line}");
            let name = line.strip_prefix("    --- PASS: TestConformance/").and_then(|rest| rest.split(' ').next());
            passed.extend(name.map(str::to_owned));
        }
        ensure!(suite.wait()?.success(), "the suite failed");
        Ok(passed)
    };
    tokio::task::spawn_blocking(read).await?
}
