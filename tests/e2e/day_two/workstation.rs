//! The commands and the console, for someone who has nothing but a kubeconfig.

use std::path::{Path, PathBuf};
use std::process::Command;

use berth_sandbox::{Process, free_port};
use tempfile::TempDir;

use super::*;

/// An empty home, with `kubectl-berth` on its path.
struct Workstation {
    home: TempDir,
    kubectl: PathBuf,
    kubeconfig: PathBuf,
}

impl Workstation {
    fn with(cluster: &Cluster, kubeconfig: &Path) -> Result<Self> {
        let home = tempfile::tempdir()?;
        std::os::unix::fs::symlink(BERTH, home.path().join("kubectl-berth"))?;
        Ok(Self { home, kubectl: cluster.tools.path("kubectl"), kubeconfig: kubeconfig.to_owned() })
    }

    fn command(&self, args: &[&str]) -> Command {
        let home = self.home.path();
        let mut command = Command::new(&self.kubectl);
        command.env_clear().env("HOME", home).env("PATH", home).env("KUBECONFIG", &self.kubeconfig);
        command.current_dir(home).arg("berth").args(args);
        command
    }

    async fn run(&self, args: &[&str]) -> Result<String> {
        let output = tokio::process::Command::from(self.command(args)).kill_on_drop(true).output().await?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{said}");
        Ok(said)
    }

    async fn says(&self, args: &[&str], text: &str) -> Result<()> {
        let said = self.run(args).await?;
        Ok(ensure!(said.contains(text), "{said}"))
    }

    async fn refuses(&self, args: &[&str], cause: &str) -> Result<String> {
        let said = self.run(args).await.err().context("it did not fail")?.to_string();
        ensure!(said.contains(cause), "{said}");
        Ok(said)
    }
}

/// Starts Berth anew, as a pod of this name whose history listener is the process's own.
async fn lead_as(cluster: &mut Cluster, name: &str, spec: Value) -> Result<()> {
    cluster.args.retain(|flag| !flag.starts_with("--pod-name"));
    cluster.args.push(format!("--pod-name={name}"));
    cluster.start_berth().await?;
    let port: u16 = cluster.berth().history_url().rsplit(':').next().context("no port")?.parse()?;
    let container = json!({"name": "berth", "image": "berth", "ports": [{"name": "history", "containerPort": port}]});
    let spec = spec.with(json!({"nodeName": forwarding_node::NAME, "containers": [container]}));
    cluster.apply([object("v1", "Pod", &format!("{NAMESPACE}/{name}"), spec)]).await
}

async fn without_berth() -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await
}

async fn serve_web(cluster: &Cluster) -> Result<String> {
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    Ok(format!("{}:8000", cluster.ready("service-web").await?[0].address))
}

/// A kubeconfig whose account has no rights yet.
async fn account(cluster: &Cluster, name: &str) -> Result<PathBuf> {
    cluster.plane.kubectl(&["create", "serviceaccount", name], "").await?;
    cluster.plane.kubeconfig_for(&cluster.plane.kubectl(&["create", "token", name], "").await?, "default")
}

async fn grant_history(cluster: &Cluster, account: &str) -> Result<()> {
    let roles = chart::helm(&cluster.tools, "template", &["--show-only", "templates/tenant-roles.yaml"]).await?;
    cluster.plane.apply(&roles).await?;
    let account = format!("--serviceaccount=default:{account}");
    let binding = ["create", "rolebinding", "history", "-n", NAMESPACE, "--role=berth-history", &account];
    cluster.plane.kubectl(&binding, "").await.map(drop)
}

#[tokio::test]
async fn every_command_finds_the_namespace_and_the_leader() -> Result<()> {
    let mut cluster = without_berth().await?;
    let _node = forwarding_node::start(&cluster).await?;
    let admin = Workstation::with(&cluster, cluster.plane.kubeconfig())?;
    admin.says(&["why", "--help"], "Usage: kubectl berth why").await?;
    admin.refuses(&["state"], "no Berth has run in the cluster").await?;
    admin.says(&["doctor", "--apis=pools"], "so no Berth is running").await?;

    lead_as(&mut cluster, "berth-1", json!({})).await?;
    let endpoint = serve_web(&cluster).await?;
    for (args, text) in [
        (&["why", "service/default/web"][..], "service/default/web got 8000/TCP"),
        (&["who", &endpoint], "was held by service/default/web"),
        (&["history", "--port", &endpoint], "the driver opened 8000/TCP"),
        (&["state", "--context", "sandbox"], "edge-1"),
        (&["diff", "1", "now", "--namespace", NAMESPACE], "+ pool edge"),
        (&["replay", "--verify"], "came out the same"),
        (&["log", "backup", "berth.tar"], "Wrote"),
        (&["log", "verify", "--backup", "berth.tar"], "Verified"),
        (&["drain", "edge-1", "--dry-run"], "would move 1 of 1 claim"),
        (&["doctor"], "ok    Lease: berth-1 holds it in berth-system"),
        (&["doctor"], "is in use by a running Berth"),
        (&["doctor"], "ok    pool edge: its driver answers"),
        (&["drain", "edge-1"], "edge-1 is drained"),
    ] {
        admin.says(args, text).await?;
    }
    admin.refuses(&["state", "--context", "other"], "kubectl config get-contexts").await?;
    admin.refuses(&["state", "--namespace", "default"], "no Berth has run in default").await?;
    let said = admin.refuses(&["doctor", "--namespace", "default"], "give --namespace berth-system").await?;
    assert!(!said.contains("no Berth is running"), "{said}");

    // A tenant's Lease of the same name must not draw questions, or their tokens, to the tenant's pod.
    let marks = annotated(json!({"berth.dev/epoch": "9", "berth.dev/leader": "impostor"}));
    cluster
        .apply([object("coordination.k8s.io/v1", "Lease", "berth", json!({"holderIdentity": "x"})).with(marks)])
        .await?;
    admin.refuses(&["state"], "several namespaces have a Lease of Berth's, so give --namespace").await?;
    cluster.delete("coordination.k8s.io/v1/leases", "berth").await?;

    cluster.kill_berth().await?;
    admin.refuses(&["state"], "cannot reach pod/berth-system/berth-1").await?;
    let said = admin.refuses(&["doctor"], "FAIL  leader: cannot reach pod/berth-system/berth-1").await?;
    assert!(said.contains("ok    CRDs") && !said.contains("ok    volume"), "{said}");
    cluster.finish().await
}

#[tokio::test]
async fn the_console_opens_the_same_way_and_follows_a_new_leader() -> Result<()> {
    let mut cluster = without_berth().await?;
    let _node = forwarding_node::start(&cluster).await?;
    lead_as(&mut cluster, "berth-0", json!({})).await?;
    let admin = Workstation::with(&cluster, cluster.plane.kubeconfig())?;
    admin.refuses(&["console", "--listen", "192.0.2.1:9402"], "is not loopback").await?;

    let listen = format!("127.0.0.1:{}", free_port()?);
    let log = admin.home.path().join("console.log");
    let console = Process::spawn("berth console", admin.command(&["console", "--listen", &listen]), &log)?;
    let get = |path: &str| http_client().get(format!("http://{listen}{path}"));
    let shows = async |path: &str, text: &str| {
        let has_text = async || Ok(ensure!(get(path).send().await?.text().await?.contains(text)));
        console.wait_for(text, has_text).await
    };
    shows("/", "<title>Berth").await?;
    assert!(console.log().contains(&format!("is at http://{listen}")), "{}", console.log());
    assert_eq!(get("/api/v1/state").header("host", "other.example").send().await?.status(), 403);

    lead_as(&mut cluster, "berth-1", json!({})).await?;
    shows("/api/v1/history", "on berth-1").await?;
    assert!(console.terminate().await?.success());
    cluster.finish().await
}

#[tokio::test]
async fn rbac_decides_who_gets_through_and_a_token_what_they_read() -> Result<()> {
    let mut cluster = without_berth().await?;
    let _node = forwarding_node::start(&cluster).await?;
    let (tokens, teams_own) = (cluster.dir.path().join("tokens"), cluster.dir.path().join("shop"));
    let text = "shop sh0p-k3y namespaces=shop\nops 0ps-k3y\n";
    std::fs::write(&tokens, text)?;
    std::fs::write(&teams_own, "sh0p-k3y\n")?;
    cluster.apply([secret("history-tokens", json!({"tokens": text}))]).await?;
    cluster.args.push(format!("--history-token-file={}", tokens.display()));
    let volume = json!({"name": "history", "secret": {"secretName": "history-tokens"}});
    lead_as(&mut cluster, "berth-0", json!({"volumes": [volume]})).await?;
    serve_web(&cluster).await?;

    let admin = Workstation::with(&cluster, cluster.plane.kubeconfig())?;
    admin.says(&["state"], "service/default/web").await?;

    let tenant = Workstation::with(&cluster, &account(&cluster, "tenant").await?)?;
    tenant.refuses(&["state"], "have the Role berth-history bound").await?;
    tenant.refuses(&["state", "--namespace", NAMESPACE], "is forbidden").await?;
    grant_history(&cluster, "tenant").await?;
    wait_for("the role", async || tenant.refuses(&["state"], "give --token-file").await).await?;
    let token_file = format!("--token-file={}", teams_own.display());
    assert!(!tenant.run(&["state", &token_file]).await?.contains("web"));
    tenant.refuses(&["log", "backup", "all.tar", &token_file], "reads only the namespaces shop").await?;
    cluster.finish().await
}
