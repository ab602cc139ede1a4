//! Versions, patches, statuses, schemas and deletions.

use super::*;

const STRATEGIC: &str = "application/strategic-merge-patch+json";

fn web_claim() -> Value {
    claim("web", "edge", "web", json!({}))
}

#[test]
fn a_stale_write_conflicts_and_one_that_changes_nothing_keeps_the_version() -> Result<()> {
    answers_alike(async |api| {
        for (kind, object) in [(MAPS, config_map("web", json!({}))), (CLAIMS, web_claim())] {
            let path = format!("{kind}/web");
            api.get(404, &path).await?;
            api.merge(404, &path, json!({})).await?;
            let first = api.create(200, kind, object.clone()).await?;
            api.create(409, kind, object.clone()).await?;
            api.replace(200, &path, first.clone()).await?;
            api.merge(200, &path, metadata(json!({"labels": {}}))).await?;

            let second = api.merge(200, &path, metadata(json!({"labels": {"a": "1", "b": "2"}}))).await?;
            let at = |object: &Value| json!({"resourceVersion": object["metadata"]["resourceVersion"]});
            api.replace(409, &path, first.clone()).await?;
            api.merge(409, &path, metadata(at(&first))).await?;
            api.merge(200, &path, metadata(at(&second).with(json!({"labels": {"c": "3"}})))).await?;
            api.merge(200, &path, metadata(json!({"labels": {"a": null}}))).await?;
            api.merge(422, &path, metadata(json!({"uid": "another"}))).await?;
            api.replace(if kind == CLAIMS { 422 } else { 200 }, &path, object).await?;

            api.delete(409, &path, json!({"preconditions": at(&first)})).await?;
            api.delete(409, &path, json!({"preconditions": {"uid": "another"}})).await?;
            api.delete(200, &path, json!({"preconditions": {"uid": first["metadata"]["uid"]}})).await?;
            api.delete(404, &path, Value::Null).await?;
        }
        api.create(404, "/api/v1/namespaces/absent/configmaps", config_map("web", json!({}))).await.map(drop)
    })
}

#[test]
fn a_status_is_written_apart_and_only_the_spec_raises_the_generation() -> Result<()> {
    answers_alike(async |api| {
        let path = format!("{CLAIMS}/web");
        let status_path = format!("{path}/status");
        let both = |name: &str| {
            let condition = json!({
                "type": "Ready", "status": "True", "reason": name, "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            json!({"metadata": {"labels": {"by": name}}, "spec": {"pool": name}, "status": {"conditions": [condition]}})
        };
        let first = api.create(200, CLAIMS, web_claim().with(both("first"))).await?;
        api.merge(200, &status_path, both("second")).await?;
        api.merge(200, &status_path, both("second")).await?;
        api.merge(200, &path, both("third")).await?;
        api.merge(200, &path, annotated(json!({"a": "1"}))).await?;
        api.replace(409, &status_path, first).await?;
        api.merge(200, &status_path, both("fourth").with(metadata(json!({"uid": "another"})))).await?;
        let last = api.get(200, &path).await?;
        api.replace(200, &status_path, last.with(both("fifth"))).await?;

        api.create(200, MAPS, config_map("plain", json!({}))).await?;
        api.merge(404, &format!("{MAPS}/plain/status"), json!({})).await.map(drop)
    })
}

#[test]
fn a_crd_drops_unknown_fields_and_fills_in_defaults() -> Result<()> {
    answers_alike(async |api| {
        let pools = "/apis/berth.dev/v1alpha1/balancerpools";
        let odd =
            json!({"typo": 1, "ports": {"from": 8000, "typo": 1}, "create": {"parameters": {"any": {"thing": 1}}}});
        api.create(200, pools, pool("edge", "http://127.0.0.1:1", odd)).await?;
        api.merge(200, &format!("{pools}/edge"), json!({"typo": 1, "spec": {"typo": 2}})).await?;
        api.merge(200, &format!("{pools}/edge"), json!({"spec": {"ports": null, "maxListeners": 7}})).await?;

        let mut claim = claim("web", "edge", "web", json!({"ports": [{"port": 80, "typo": 1}]}));
        claim["spec"]["address"] = Value::Null;
        api.create(200, CLAIMS, claim).await.map(drop)
    })
}

#[test]
fn an_apply_removes_only_what_its_manager_had_set() -> Result<()> {
    answers_alike(async |api| {
        let labelled = |labels: Value| metadata(json!({"labels": labels}));
        let path = format!("{SERVICES}/web");
        let own = |ports: &[&str], labels| plain_service("web", ports).with(labelled(labels));
        api.apply(200, &path, "one", own(&["80", "81"], json!({"a": "1", "b": "1", "c": "1"}))).await?;
        api.apply(200, &path, "one", own(&["80", "81"], json!({"a": "1", "b": "1", "c": "1"}))).await?;
        api.apply(200, &path, "two", own(&["90"], json!({"d": "2"}))).await?;
        api.merge(200, &path, labelled(json!({"a": "edited", "b": "edited"}))).await?;
        api.apply(200, &path, "one", own(&["80"], json!({"a": "1"}))).await?;
        api.apply(200, &path, "two", own(&[], json!({}))).await?;

        let path = format!("{CLAIMS}/web");
        let ports = |ports: Value| web_claim().with(json!({"spec": {"ports": ports}}));
        api.apply(200, &path, "one", ports(json!([{"port": 80}, {"port": 81}]))).await?;
        api.merge(200, &path, json!({"spec": {"address": "192.0.2.1"}})).await?;
        api.apply(200, &path, "one", ports(json!([{"port": 82}]))).await?;
        api.apply(200, &path, "one", web_claim()).await?;

        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/web";
        let slice = |port: u16, address: &str| {
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "web"},
                "addressType": "IPv4", "ports": [{"port": port}],
                "endpoints": [{"addresses": [address], "conditions": {"ready": true}}],
            })
        };
        api.apply(200, path, "one", slice(80, "192.0.2.1")).await?;
        api.apply(200, path, "two", slice(81, "192.0.2.2")).await.map(drop)
    })
}

#[test]
fn a_strategic_patch_merges_a_pods_conditions_and_a_merge_patch_replaces_them() -> Result<()> {
    answers_alike(async |api| {
        let path = format!("{PODS}/web/status");
        let says = |kind: &str, status: &str| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
        api.create(200, PODS, pod("web", "web", &["80"])).await?;
        api.merge(200, &path, json!({"status": {"phase": "Running", "podIP": "192.0.2.1"}})).await?;
        for patch in
            [says("Ready", "False"), says("example.com/warm", "True"), says("Ready", "True"), says("Ready", "True")]
        {
            api.send(200, "PATCH", &path, STRATEGIC, patch).await?;
        }
        api.send(422, "PATCH", &path, STRATEGIC, says("Ready", "False").with(metadata(json!({"uid": "another"}))))
            .await?;
        api.merge(200, &path, says("Ready", "False")).await.map(drop)
    })
}

#[test]
fn finalizers_hold_a_deletion_back() -> Result<()> {
    answers_alike(async |api| {
        let held_by = |names: &[&str]| metadata(json!({"finalizers": names}));
        let path = format!("{CLAIMS}/web");
        let first = api.create(200, CLAIMS, web_claim().with(held_by(&["example.com/a", "example.com/b"]))).await?;
        for _ in 0..2 {
            api.delete(200, &path, Value::Null).await?;
            api.get(200, &path).await?;
        }
        api.merge(422, &path, held_by(&["example.com/a", "example.com/c"])).await?;
        api.merge(200, &path, held_by(&["example.com/a"])).await?;
        api.merge(200, &path, held_by(&[])).await?;
        api.get(404, &path).await?;
        api.watch(3, CLAIMS, &since(&first)).await.map(drop)
    })
}

#[test]
fn only_a_pod_that_runs_on_a_node_gets_its_grace() -> Result<()> {
    answers_alike(async |api| {
        let first = api.create(200, PODS, pod("waiting", "web", &[])).await?;
        api.create(200, PODS, pod("ended", "web", &[]).with(json!({"spec": {"nodeName": "node-1"}}))).await?;
        api.merge(200, &format!("{PODS}/ended/status"), json!({"status": {"phase": "Succeeded"}})).await?;
        for name in ["waiting", "ended"] {
            api.delete(200, &format!("{PODS}/{name}"), Value::Null).await?;
            api.get(404, &format!("{PODS}/{name}")).await?;
        }

        let path = format!("{PODS}/web");
        api.create(200, PODS, pod("web", "web", &[])).await?;
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "web"}, "target": {"name": "node-1"}});
        api.create(200, &format!("{path}/binding"), binding.clone()).await?;
        api.create(409, &format!("{path}/binding"), binding).await?;
        for options in [Value::Null, json!({"gracePeriodSeconds": 60}), json!({"gracePeriodSeconds": 20})] {
            api.delete(200, &path, options).await?;
            api.get(200, &path).await?;
        }
        api.delete(200, &format!("{path}?gracePeriodSeconds=0"), Value::Null).await?;
        api.get(404, &path).await?;
        api.watch(12, PODS, &since(&first)).await.map(drop)
    })
}
