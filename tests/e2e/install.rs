//! What users install from and copy from: the chart, the generated files, the docs and the sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use berth_sandbox::{ControlPlane, Options, Process, Tools};

use crate::support::chart::{APIS, ROOT, helm};
use crate::support::*;

/// With `BERTH_REGENERATE` set, it writes the file instead.
fn is_current(path: &str, wanted: &str) -> Result<()> {
    let path = Path::new(ROOT).join(path);
    if std::env::var_os("BERTH_REGENERATE").is_some() {
        fs::write(&path, wanted)?;
    }
    Ok(ensure!(
        fs::read_to_string(&path)? == wanted,
        "{} is stale; run BERTH_REGENERATE=1 cargo test generated",
        path.display()
    ))
}

#[tokio::test]
async fn generated_files_are_current() -> Result<()> {
    for api in APIS {
        let (full, plain) = (berth(&["crds", api]).await?, berth(&["crds", api, "--without-rules"]).await?);
        is_current(&format!("deploy/chart/files/crds/{api}.yaml"), &full)?;
        if plain != full {
            is_current(&format!("deploy/chart/files/crds/{api}-without-rules.yaml"), &plain)?;
        }
    }
    is_current("deploy/chart/files/roles.yaml", &berth(&["roles"]).await?)?;
    // Versions of Helm differ in the blank lines that they leave.
    let rendered = helm(&Tools::find()?, "template", &["--set", "installCRDs=false"]).await?;
    let lines: String =
        rendered.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{line}\n")).collect();
    is_current(
        "deploy/berth.yaml",
        &format!("# Rendered from deploy/chart. Apply deploy/chart/files/crds/pools.yaml first.\n{lines}"),
    )
}

#[tokio::test]
async fn the_chart_installs_upgrades_and_uninstalls_in_a_restricted_namespace() -> Result<()> {
    let (tools, dir) = (Tools::find()?, tempfile::tempdir()?);
    let plane = ControlPlane::start(&tools, dir.path(), Options::default()).await?;
    plane.create_namespace(NAMESPACE).await?;
    let levels = ["enforce", "warn"].map(|mode| format!("pod-security.kubernetes.io/{mode}=restricted"));
    plane.kubectl(&["label", "namespace", NAMESPACE, &levels[0], &levels[1]], "").await?;
    let run = async |verb, values: &[&str]| {
        helm(&tools, verb, &[&["--kubeconfig", plane.kubeconfig().to_str().unwrap()], values].concat()).await
    };
    let names = async |kind| plane.kubectl(&["get", kind, "--namespace", NAMESPACE, "-o", "name"], "").await;

    assert!(run("install", &["--set", "apis.typo=true"]).await.unwrap_err().to_string().contains("typo"));
    run("install", &[]).await?;
    wait_for("the pods to be admitted", async || Ok(ensure!(names("pods").await? == "pod/berth-0\npod/berth-1\n")))
        .await?;
    assert_eq!(names("crds").await?.lines().count(), 3);

    let all = APIS.map(|api| format!("apis.{api}=true")).join(",");
    let more = "driver.kind=tencent,driver.tokenSecret=token,history.tokenSecret=token,monitoring.dashboard=true";
    run("upgrade", &["--set", &all, "--set", more]).await?;
    wait_for("the driver's pod", async || Ok(ensure!(names("pods").await?.contains("pod/berth-driver-0")))).await?;
    let crds = names("crds").await?;
    assert_eq!(crds.lines().count(), berth(&["crds"]).await?.matches("kind: CustomResourceDefinition").count());

    let installed: Value = serde_json::from_str(&plane.kubectl(&["get", "crds", "-o", "json"], "").await?)?;
    for annotations in items(&installed["items"]).map(|crd| &crd["metadata"]["annotations"]) {
        assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    }

    run("upgrade", &["--reset-values"]).await?;
    assert!(!plane.kubectl(&["get", "clusterrole", "berth", "-o", "json"], "").await?.contains("lbcf"));
    run("uninstall", &[]).await?;
    assert_eq!((names("crds").await?, names("statefulsets").await?), (crds, String::new()));
    assert_eq!(names("pvc").await?, "persistentvolumeclaim/data-berth-0\npersistentvolumeclaim/data-berth-1\n");

    let nginx = "driver.kind=nginx,driver.tokenSecret=token,driver.addresses={127.0.0.2},installCRDs=false";
    let plain = fs::read_to_string(format!("{ROOT}/deploy/berth.yaml"))?;
    for manifests in [plain, helm(&tools, "template", &["--set", nginx]).await?] {
        plane.kubectl(&["apply", "--dry-run=server", "-f", "-"], &manifests).await?;
    }
    Ok(assert!(helm(&tools, "template", &["--set", "monitoring.operator=true"]).await?.contains("BerthNotActing")))
}

#[tokio::test]
async fn two_renderings_are_equal_and_hold_no_token() -> Result<()> {
    let tools = Tools::find()?;
    let rendered = helm(&tools, "template", &["--set", "installCRDs=false"]).await?;
    assert_eq!(rendered, helm(&tools, "template", &["--set", "installCRDs=false"]).await?);
    assert!(rendered.contains("replicas: 2") && !rendered.contains("kind: Secret"));
    assert!(!rendered.contains("requiredDuringScheduling"));
    Ok(())
}

fn files_in(folder: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(Path::new(ROOT).join(folder))?.map(|entry| entry.unwrap().path());
    Ok(paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect())
}

/// Agones does not run here, so only the pod that it would make can be checked.
fn pod_of_fleet(fleet: &Value) -> Value {
    let mut pod = fleet["spec"]["template"]["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        ("v1".into(), "Pod".into(), fleet["metadata"]["name"].clone());
    pod
}

/// No Berth runs, since the pools in the docs name real clouds.
#[tokio::test]
async fn every_manifest_in_the_docs_applies() -> Result<()> {
    let cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    cluster.apply_crds(&gateway::usual_crds()?).await?;
    let mut applied = 0;
    for page in [files_in("docs", "md")?, files_in("", "md")?].concat() {
        let text = fs::read_to_string(&page)?;
        let blocks: Vec<_> = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        let mut objects = Vec::new();
        for object in serde_saphyr::from_multiple::<Value>(&blocks.join("---\n"))? {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            if cluster.get("namespaces", namespace).await.is_err() {
                cluster.plane.create_namespace(namespace).await?;
            }
            objects.push(if object["kind"] == "Fleet" { pod_of_fleet(&object) } else { object }.to_string());
            applied += 1;
        }
        if !objects.is_empty() {
            let apply = ["apply", "--dry-run=server", "--validate=strict", "-f", "-"];
            cluster.plane.kubectl(&apply, &objects.join("\n")).await.with_context(|| page.display().to_string())?;
        }
    }
    assert!(applied >= 10);
    cluster.hand_on().await
}

#[tokio::test]
async fn the_sandbox_serves_the_examples_and_leaves_nothing_behind() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut command = std::process::Command::new(Path::new(BERTH).with_file_name("berth-sandbox"));
    command.args(["--berth", BERTH]).current_dir(ROOT).env("TMPDIR", dir.path());
    let log = tempfile::NamedTempFile::new()?;
    let sandbox = Process::spawn("the sandbox", command, log.path())?;
    sandbox.wait_for("it to be ready", async || Ok(ensure!(sandbox.log().contains("\nReady.")))).await?;
    let said = sandbox.log();
    let address =
        said.split("curl http://").nth(1).and_then(|rest| rest.split_whitespace().next()).context("no curl line")?;
    assert!(!probe::http(address.parse::<std::net::SocketAddr>()?).await?.is_empty());
    assert!(
        ["service-lobby", "service-shop", "orders-db", "pod-arena-1"].iter().all(|claim| said.contains(claim)),
        "{said}"
    );

    sandbox.signal(Signal::SIGINT)?;
    assert!(sandbox.wait().await.success());
    let commands =
        fs::read_dir("/proc")?.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok());
    assert_eq!(commands.filter(|command| command.contains(dir.path().to_str().unwrap())).count(), 0);
    Ok(assert_eq!(fs::read_dir(dir.path())?.count(), 0))
}
