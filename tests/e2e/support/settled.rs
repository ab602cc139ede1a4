//! Whether Berth has acted on everything.

use anyhow::{Context, Result, ensure};
use berth_sandbox::NAMESPACE;
use serde_json::Value;

use super::objects::{Objects, is_not_found};

const USERS_SLICES: &str = "endpointslice.kubernetes.io/managed-by+notin+(endpointslice-controller.k8s.io,berth.dev)";

fn value(metrics: &str, series: &str) -> Result<u64> {
    let line = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(line.with_context(|| format!("there is no metric {series}"))?.parse()?)
}

impl Objects {
    /// Fails unless Berth has seen every object as it is now, and has no change, call or write under way.
    pub async fn check_settled(&self, read_metrics: impl AsyncFn() -> Result<String>) -> Result<()> {
        let before = read_metrics().await?;
        for labels in before.lines().filter_map(|line| line.strip_prefix("berth_watch_version")?.split(' ').next()) {
            self.check_seen(&before, labels).await?;
        }
        let after = read_metrics().await?;
        for metrics in [&before, &after] {
            for series in ["berth_work_unfinished", "berth_status_backlog"] {
                ensure!(value(metrics, series)? == 0, "{series} is {}", value(metrics, series)?);
            }
        }
        ensure!(value(&before, "berth_log_sequence")? == value(&after, "berth_log_sequence")?, "the log still grows");
        Ok(())
    }

    /// The count shows a deletion, and the newest version any other change.
    async fn check_seen(&self, metrics: &str, labels: &str) -> Result<()> {
        let [_, api, _, plural, _] = labels.split('"').collect::<Vec<_>>()[..] else { panic!("{labels}") };
        let path = match plural {
            "secrets" => format!("/api/v1/namespaces/{NAMESPACE}/secrets?fieldSelector=type!=helm.sh/release.v1"),
            "endpointslices" => format!("/apis/{api}/{plural}?labelSelector={USERS_SLICES}"),
            _ if api == "v1" => format!("/api/v1/{plural}"),
            _ => format!("/apis/{api}/{plural}"),
        };
        let list = match self.request("GET", &path, "application/json", &Value::Null).await {
            // Berth keeps the objects of a kind whose CRD has gone.
            Err(error) if is_not_found(&error) => return Ok(()),
            list => list?,
        };
        let items = list["items"].as_array().context("no items")?;
        let newest = items.iter().filter_map(|item| item["metadata"]["resourceVersion"].as_str()?.parse().ok()).max();
        let (version, count) = (
            value(metrics, &format!("berth_watch_version{labels}"))?,
            value(metrics, &format!("berth_watch_objects{labels}"))?,
        );
        ensure!(Some(version) >= newest, "it has {plural} at version {version}, not {newest:?}");
        ensure!(count == items.len() as u64, "it has {count} {plural}, not {}", items.len());
        Ok(())
    }
}
