//! Berth as a pod: its images, and its chart installed by Helm.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Image, Node, NodeCluster};
use crate::NAMESPACE;
use crate::wait::patience;

/// The repository of Berth's images on the nodes.
pub const BERTH_REPOSITORY: &str = "localhost/berth";
/// The tag that [`NodeCluster::install_berth`] uses unless it is given another.
pub const BERTH_TAG: &str = "checkout";

/// The nginx driver needs the node's network, which Berth's own namespace need not allow.
const DRIVER_NAMESPACE: &str = "berth-edge";
const DRIVER_SECRET: &str = "sandbox-driver";
const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

impl NodeCluster {
    /// Packs a `berth` binary as the images `TAG` and `TAG-nginx`, and loads them.
    pub async fn load_berth(&self, berth: &Path, tag: &str) -> Result<()> {
        let image = |tag: &str| {
            let image = Image::new(&format!("{BERTH_REPOSITORY}:{tag}"), &["berth"]);
            image.program("berth", berth)?.file(Path::new(CERTIFICATES))
        };
        let mut nginx = image(&format!("{tag}-nginx"))?.program("nginx", &self.tools.nginx()?)?;
        if let Some(module) = self.tools.nginx_stream_module()? {
            nginx = nginx.file(&module)?;
        }
        self.load(&image(tag)?).await?;
        self.load(&nginx).await
    }

    /// The same for the node agent's image, `TAG-agent`.
    pub async fn load_agent(&self, berth: &Path, tag: &str) -> Result<()> {
        let image = Image::new(&format!("{BERTH_REPOSITORY}:{tag}-agent"), &["berth"]).program("berth", berth)?;
        let mut image = image.finding_libraries_in(self.tools.library_path());
        for name in ["nft", "ip", "bridge", "conntrack", "ethtool"] {
            image = image.program(name, &self.tools.program(name)?)?;
        }
        self.load(&image).await
    }

    /// Installs or upgrades the release `berth` in [`NAMESPACE`], and waits until it is ready. Each of `values` is
    /// an argument of `--set`, and those of earlier calls are forgotten.
    pub async fn install_berth(&self, chart: &Path, values: &[&str]) -> Result<()> {
        let chart = chart.display().to_string();
        let (image, timeout) = (image_values(), timeout_flag());
        let mut args = vec!["upgrade", "--install", "berth", &chart, "--namespace", NAMESPACE, "--create-namespace"];
        args.extend(["--reset-values", "--wait", &timeout, "--set", &image]);
        args.extend(values.iter().flat_map(|value| ["--set", value]));
        self.helm(&args).await.map(drop)
    }

    /// Runs the chart's nginx driver on the spare addresses of `node`, in a namespace of its own, and waits until it
    /// is ready. Returns a pool's `spec.driver` for it. Berth's namespace must exist.
    pub async fn install_nginx_driver(&self, chart: &Path, node: &Node) -> Result<Value> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": DRIVER_NAMESPACE}});
        let secret = |namespace: &str| {
            let metadata = json!({"namespace": namespace, "name": DRIVER_SECRET});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": "sandbox"}})
        };
        self.apply(&format!("{namespace}\n{}\n{}", secret(DRIVER_NAMESPACE), secret(NAMESPACE))).await?;

        let driver = json!({
            "kind": "nginx",
            "tokenSecret": DRIVER_SECRET,
            "addresses": node.spare_addresses(),
            "nodeSelector": {"kubernetes.io/hostname": node.name()},
        });
        let (chart, image, driver) = (chart.display().to_string(), image_values(), format!("driver={driver}"));
        let mut args = vec!["template", "berth", &chart, "--namespace", DRIVER_NAMESPACE];
        args.extend(["--show-only", "templates/driver.yaml", "--set", &image, "--set-json", &driver]);
        self.apply(&self.helm(&args).await?).await?;
        let is_ready = ["--for=jsonpath={.status.readyReplicas}=1", &timeout_flag()];
        let set = ["wait", "--namespace", DRIVER_NAMESPACE, "statefulset/berth-driver"];
        self.kubectl(&[&set[..], &is_ready].concat(), "").await?;

        let url = format!("http://berth-driver.{DRIVER_NAMESPACE}:9400");
        Ok(json!({"webhook": {"url": url, "secretName": DRIVER_SECRET}}))
    }
}

fn timeout_flag() -> String {
    format!("--timeout={}s", patience().as_secs())
}

fn image_values() -> String {
    format!("image.repository={BERTH_REPOSITORY},image.tag={BERTH_TAG}")
}
