//! The edits of the suite's manifests. `docs/gateway.md` lists each.

use std::fs;
use std::path::Path;

use crate::support::*;

/// The suite wants a pod in each of its namespaces, and one test asks CoreDNS.
const NEEDED_DEPLOYMENTS: [&str; 4] = ["infra-backend-v1", "app-backend-v1", "web-backend", "coredns"];

pub fn copy_and_edit(source: &Path, target: &Path) -> Result<()> {
    for folder in ["base", "tests"] {
        fs::create_dir_all(target.join(folder))?;
        for entry in fs::read_dir(source.join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "yaml") {
                fs::write(target.join(folder).join(path.file_name().unwrap()), fs::read(&path)?)?;
            }
        }
    }
    edit(&target.join("base/manifests.yaml"), |mut object| {
        let name = object["metadata"]["name"].as_str()?.to_owned();
        match object["kind"].as_str()? {
            // They are HTTP and HTTPS, and the suite would wait until each is programmed.
            "Gateway" => return None,
            "Deployment" if !NEEDED_DEPLOYMENTS.contains(&name.as_str()) => return None,
            // The other zone forwards to public resolvers.
            "ConfigMap" if name == "coredns" => object["data"]["Corefile"] = "foo.bar.com:53 {\n  whoami\n}\n".into(),
            _ => {}
        }
        Some(object)
    })?;
    // Its only listener is HTTP, so it is never programmed.
    edit(&target.join("tests/tcproute-invalid-non-tcp-listener.yaml"), |object| {
        let skip = json!({"metadata": {"annotations": {"gateway-api/skip-this-for-readiness": "true"}}});
        Some(if object["kind"] == "Gateway" { object.with(skip) } else { object })
    })
}

fn edit(path: &Path, change: impl Fn(Value) -> Option<Value>) -> Result<()> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(path)?)?;
    let lines: String = objects.into_iter().filter_map(change).map(|object| format!("{object}\n")).collect();
    Ok(fs::write(path, lines)?)
}
