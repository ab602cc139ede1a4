//! `cargo sandbox --nodes N`: the chart and the examples on real nodes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_sandbox::nodes::addresses::{CLIENT, routed};
use berth_sandbox::nodes::{BERTH_TAG, NodeCluster, Protocol, SAMPLE_IMAGE};
use berth_sandbox::{NAMESPACE, wait_for};
use serde_json::Value;

use crate::examples::{self, Endpoint, Examples};
use crate::{Args, build, print_curl_lines, quoted, stop_signal};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub fn run(args: &Args, count: u8) -> Result<()> {
    NodeCluster::ensure_root()?;
    let examples = args.examples()?;
    let scratch = tempfile::tempdir()?;
    let berth = tokio::runtime::Runtime::new()?.block_on(args.berth(scratch.path()))?;
    scratch.close()?;

    // A signal meanwhile ends this process at once, and the machines then remove themselves.
    eprintln!("Starting a control plane and {count} nodes");
    let cluster = NodeCluster::start(count)?;
    cluster.block_on(async {
        let stopped = stop_signal()?;
        tokio::select! {
            outcome = demonstrate(&cluster, &berth, &examples) => outcome,
            () = stopped => Ok(()),
        }
    })
}

async fn demonstrate(cluster: &NodeCluster, berth: &Path, examples: &Examples) -> Result<()> {
    eprintln!("Installing Berth, its node agent and its nginx driver with Helm");
    let chart = build::workspace().join("deploy/chart");
    cluster.load_berth(berth, BERTH_TAG).await?;
    cluster.load_agent(berth, BERTH_TAG).await?;
    cluster.install_berth(&chart, &["agent.enabled=true"]).await?;
    let driver = cluster.install_nginx_driver(&chart, &cluster.nodes()[0]).await?;

    eprintln!("Applying the examples");
    for mut object in examples.objects()? {
        adapt(&mut object, &driver);
        cluster.apply(&object.to_string()).await?;
    }
    let outside = cluster.outside();
    let ask = async |endpoint: &Endpoint| {
        let protocol = if endpoint.is_udp() { Protocol::Udp } else { Protocol::Tcp };
        outside.ask(protocol, endpoint.socket_address()).await.map(drop)
    };
    let endpoints = examples::wait_until_serving(cluster.client(), ask).await?;

    cluster.apply(&fs::read_to_string(build::workspace().join("examples/agent/offices.yaml"))?).await?;
    wait_for("the agent's port", async || outside.ask(Protocol::Http, (routed(1), 8080).into()).await).await?;

    println!("\n{}", cluster.kubectl(&["get", "portclaims", "-A"], "").await?);
    println!("In another terminal, open a shell on the client outside the cluster:\n");
    println!("  sudo {}\n\nand try these there:\n", quoted(write_shell(cluster)?));
    println!("  kubectl get pods -A -o wide");
    println!("  kubectl get balancerpools,balancers");
    print_curl_lines(&endpoints);
    println!("  curl http://{}:8080   # through the agent, the pod sees {CLIENT}", routed(1));
    println!("  curl --max-time 2 http://{}:9090 || echo 'kept out by its own list'", routed(1));
    println!("  kubectl -n {NAMESPACE} exec berth-0 -- berth doctor");
    println!("  kubectl -n {NAMESPACE} exec berth-0 -- berth history\n");
    println!("Ready. Logs are in {}. Ctrl-C stops everything and removes it.", cluster.dir().display());
    loop {
        cluster.check()?;
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

/// The examples name a driver on loopback, and images that do not exist.
fn adapt(object: &mut Value, driver: &Value) {
    let url = object.pointer("/spec/driver/webhook/url");
    if url.is_some_and(|url| *url == examples::driver_url()) {
        object["spec"]["driver"] = driver.clone();
    }
    for path in ["/spec/containers", "/spec/template/spec/containers"] {
        let containers = object.pointer_mut(path).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
            container.insert("image".into(), SAMPLE_IMAGE.into());
        }
    }
}

/// A script that runs its arguments, or else a shell, as the outside client.
fn write_shell(cluster: &NodeCluster) -> Result<PathBuf> {
    let command = cluster.command("env");
    let mut words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).map(quoted).collect();
    words.push(r#"--ignore-environment TERM="$TERM""#.to_owned());
    for (name, value) in command.get_envs() {
        words.push(format!("{}={}", name.display(), quoted(value.unwrap_or_default())));
    }
    let script = format!("#!/bin/sh\n[ $# -gt 0 ] || set -- bash --norc\nexec {} \"$@\"\n", words.join(" "));
    let path = cluster.home().join("shell");
    fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    fs::set_permissions(&path, Permissions::from_mode(0o700))?;
    Ok(path)
}
