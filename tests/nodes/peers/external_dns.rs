//! `psql` by name, through the real external-dns and BIND. Both run on the outside client's loopback.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_sandbox::{GoModule, Process, Tools};

use super::*;
use crate::support::manifests::service;
use crate::support::postgres::Postgres;

const MODULE: &str = "sigs.k8s.io/external-dns";
const ZONE: &str = "ports.example.com";
const HOST: &str = "service-db.shop.ports.example.com";

fn start_bind(rig: &Rig, root: &Path) -> Result<Process> {
    let home = rig.cluster.home();
    let settings = format!(
        r#"options {{
            directory "{}"; pid-file none; session-keyfile none; listen-on {{ 127.0.0.1; }}; listen-on-v6 {{ none; }};
            recursion no; dnssec-validation no; notify no; allow-transfer {{ 127.0.0.1; }};
        }};
        controls {{}};
        zone "{ZONE}" {{ type primary; file "zone"; allow-update {{ 127.0.0.1; }}; }};"#,
        home.display()
    );
    std::fs::write(home.join("named.conf"), settings)?;
    std::fs::write(home.join("zone"), "$TTL 1\n@ SOA ns root 1 60 60 60 1\n@ NS ns\nns A 127.0.0.1\n")?;
    std::fs::write(home.join("resolv.conf"), "nameserver 127.0.0.1\n")?;
    let mut named = rig.cluster.command(root.join("usr/sbin/named"));
    named.env("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)));
    named.args(["-g", "-c"]).arg(home.join("named.conf"));
    Process::spawn("BIND", named, &home.join("named.log"))
}

/// Returns the program and its CRD.
fn build_external_dns() -> Result<(PathBuf, String)> {
    let module = GoModule(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/external-dns").into());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers/external-dns");
    module.go(&["build", "-o", program.to_str().unwrap(), MODULE])?;
    let crd = module.source(MODULE)?.join("config/crd/standard/dnsendpoints.externaldns.k8s.io.yaml");
    Ok((program, std::fs::read_to_string(crd)?))
}

async fn start_external_dns(rig: &Rig, program: &Path, crd: &str) -> Result<Process> {
    rig.cluster.apply(crd).await?;
    rig.cluster.kubectl(&["wait", "--for=condition=Established", "crd/dnsendpoints.externaldns.k8s.io"], "").await?;

    let mut command = rig.cluster.command("sh");
    let of_manual = manual::blocks("names.md", "external-dns", "text")?.remove(0);
    let line = format!(
        "exec {} {} --namespace={NAMESPACE} --kubeconfig=\"$KUBECONFIG\" --interval=3s --metrics-address=127.0.0.1:7979 \
         --provider=rfc2136 --rfc2136-host=127.0.0.1 --rfc2136-port=53 --rfc2136-zone={ZONE} --rfc2136-insecure \
         --rfc2136-tsig-axfr",
        program.display(),
        of_manual.trim()
    );
    command.args(["-c", &line]);
    Process::spawn("external-dns", command, &rig.cluster.home().join("external-dns.log"))
}

/// Runs a command that asks only that DNS server, in a mount namespace of its own.
async fn resolving(rig: &Rig, command: &[&str]) -> Result<String> {
    let script = r#"mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;
    rig.cluster.run("unshare", &[&["--mount", "sh", "-c", script, "sh"], command].concat(), "").await
}

#[test]
#[ignore = "run `cargo test-peers`"]
fn psql_connects_by_name_and_no_attempt_fails_through_a_drain() -> Result<()> {
    let (postgres, bind) = (Postgres::find()?, Tools::from_debian(&["bind9"])?);
    let (program, crd) = build_external_dns()?;
    on_nodes_alone(async |rig| {
        give_client(rig, BERTH)?;
        let (_bind, external_dns) = (start_bind(rig, &bind)?, start_external_dns(rig, &program, &crd).await?);
        rig.cluster.load(&postgres.image).await?;
        edge_pool(rig, json!({"dns": {"domain": ZONE, "ttl": 5}})).await?;
        rig.tenant("shop").await?;
        rig.apply([postgres.server("shop", "node-2", "0.0.0.0/0"), service("shop/db", "edge", &["5432"])]).await?;
        let server = format!("host={HOST} port=5432 user=shop dbname=postgres connect_timeout=5");
        let query = async || resolving(rig, &[postgres.psql.to_str().unwrap(), &server, "-Atc", "select 1"]).await;
        external_dns.wait_for("psql to connect by name", query).await?;
        let old = rig.ready("shop/service-db").await?.remove(0);
        assert_eq!(old.host, HOST);

        let is_over = AtomicBool::new(false);
        let connecting = async {
            let mut attempts = 0;
            while !is_over.load(Ordering::Relaxed) {
                ensure!(query().await?.trim() == "1");
                attempts += 1;
            }
            Ok(attempts)
        };
        let draining = async {
            rig.cluster.run("berth", &["drain", &old.balancer, "--grace=10s"], "").await?;
            wait_for("the old port to close", async || {
                Ok(ensure!(rig.outside.tcp(socket_address(&old)).await.is_err()))
            })
            .await?;
            is_over.store(true, Ordering::Relaxed);
            Ok(())
        };
        let (attempts, ()) = tokio::try_join!(connecting, draining)?;
        eprintln!("{attempts} attempts, and none failed");
        query().await?;

        let new = rig.ready("shop/service-db").await?.remove(0);
        let look_up = async || resolving(rig, &["getent", "hosts", HOST]).await;
        assert!(new.address != old.address && look_up().await?.starts_with(&format!("{} ", new.address)));
        assert!(rig.cluster.run("berth", &["who", &format!("{HOST}:5432")], "").await?.contains("service/shop/db"));
        rig.delete("services", "shop/db").await?;
        wait_for("the name to go", async || Ok(ensure!(look_up().await.is_err()))).await
    })
}
