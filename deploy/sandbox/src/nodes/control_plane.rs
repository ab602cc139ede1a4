//! The control plane of a cluster with real nodes: every controller, a scheduler and DNS.

use std::path::PathBuf;

use anyhow::Result;
use kube::Client;

use super::addresses::{CONTROL_HOST, KUBERNETES_SERVICE, SERVICES};
use super::machine::Machine;
use crate::access::{Access, connect};
use crate::control_plane::if_accepted;
use crate::tools::NodeTools;

const API_PORT: u16 = 6443;

/// Starts everything on `machine`, waits for the API server, and returns the administrator's client and kubeconfig.
pub(super) async fn start(machine: &Machine, tools: &NodeTools) -> Result<(Client, PathBuf)> {
    let address = CONTROL_HOST.v4();
    let names = [KUBERNETES_SERVICE, "kubernetes.default.svc"];
    let access = Access::create(&machine.dir, (address, API_PORT).into(), &names)?;
    let kubeconfig = access.write_kubeconfig("kubeconfig", &access.admin_token, "default")?;

    let etcd = tools.common.path("etcd");
    let mut flags = vec!["--data-dir=etcd", "--heartbeat-interval=20", "--election-timeout=100"];
    flags.extend(if_accepted(&etcd, "--unsafe-no-fsync").await);
    machine.launch(etcd, &flags)?;

    let credentials = access.api_server_flags();
    let flags = [
        "--etcd-servers=http://127.0.0.1:2379",
        &format!("--advertise-address={address}"),
        &format!("--secure-port={API_PORT}"),
        &format!("--service-cluster-ip-range={},{}", SERVICES.v4, SERVICES.v6),
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
    ];
    machine.launch("kube-apiserver", &[&flags[..], &credentials.each_ref().map(String::as_str)].concat())?;
    let client = connect(&kubeconfig).await?;
    let is_ready = async || Ok(client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?);
    machine.wait_for("the API server to be ready", is_ready).await?;

    // Started any sooner, these would find no API server and back off.
    let common = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"];
    let flags = [
        "--service-account-private-key-file=service-account.key",
        "--root-ca-file=apiserver.crt",
        "--flex-volume-plugin-dir=volume-plugins",
        "--kube-api-burst=1000",
        // A lost node shows after this long, and not after 50 seconds.
        "--node-monitor-grace-period=20s",
        "--node-monitor-period=2s",
    ];
    machine.launch("kube-controller-manager", &[&common[..], &flags].concat())?;
    machine.launch("kube-scheduler", &common)?;
    let corefile =
        format!(". {{\n bind {address}\n kubernetes cluster.local {{\n  kubeconfig kubeconfig sandbox\n }}\n}}\n");
    machine.launch("coredns", &["-conf", &machine.write("Corefile", corefile)?])?;
    Ok((client, kubeconfig))
}
