//! The real MetalLB, in layer 2 mode. Go builds it from the version that `metallb/go.mod` pins.

use std::path::{Path, PathBuf};

use berth_sandbox::GoModule;
use berth_sandbox::nodes::Image;
use berth_sandbox::nodes::addresses::ANNOUNCED_RANGES;

use super::manifests::object;
use super::{Result, Rig, json, wait_for};

const NAMESPACE: &str = "metallb-system";

/// Returns the folders of its programs and of its source. Call it first before a test, which has no network.
pub fn build() -> Result<(PathBuf, PathBuf)> {
    let programs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("metallb/");
    let module = GoModule(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nodes/metallb").into());
    module.go(&["build", "-o", programs.to_str().unwrap(), "tool"])?;
    Ok((programs, module.source("go.universe.tf/metallb")?))
}

/// Installs it from its own manifest, unless an earlier test has.
pub async fn install(rig: &Rig) -> Result<()> {
    if rig.get("namespaces", NAMESPACE).await.is_ok() {
        return Ok(());
    }
    let (programs, source) = build()?;
    let mut manifest = std::fs::read_to_string(source.join("config/manifests/metallb-native.yaml"))?;
    for name in ["controller", "speaker"] {
        let image = format!("localhost/metallb-{name}:1");
        rig.cluster.load(&Image::new(&image, &[name]).user("0:0").program(name, &programs.join(name))?).await?;
        let line = manifest.lines().find(|line| line.contains("image: ") && line.contains(name)).unwrap().to_owned();
        manifest = manifest.replace(line.trim(), &format!("image: {image}"));
    }
    rig.cluster.apply(&manifest).await?;
    rig.rolled_out(NAMESPACE, "deployment/controller").await?;
    rig.rolled_out(NAMESPACE, "daemonset/speaker").await?;

    let own = |kind, spec| object("metallb.io/v1beta1", kind, &format!("{NAMESPACE}/lan"), spec);
    let settings = [own("IPAddressPool", json!({"addresses": ANNOUNCED_RANGES})), own("L2Advertisement", json!({}))];
    wait_for("MetalLB's admission to answer", async || rig.apply(settings.clone()).await).await
}
