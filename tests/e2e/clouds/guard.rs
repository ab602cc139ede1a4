//! The chart's admission policy, which keeps a tenant's edit off another tenant's listener.

use super::controller::Kind;
use super::site::{PATIENT, Site, replace, start};
use crate::support::manifests::{With, annotated, plain_service};
use crate::support::*;

#[tokio::test]
async fn only_berth_opens_ports_on_a_shared_instance() -> Result<()> {
    let mut cluster = start(&[PATIENT]).await?;

    let (site, delegating) =
        (Site::new(&cluster, Kind::Alibaba, "InPlace").await?, Site::new(&cluster, Kind::Tke, "Delegate").await?);
    site.join("victim", &["80", "443"], &[80, 443]).await?;
    site.join("web", &["80"], &[81]).await?;
    delegating.join("web", &["80"], &[80]).await?;
    site.has(&[&["80 victim", "81 web", "443 victim"]]).await?;

    let shifted = json!({"name": "tcp-80", "port": 81, "targetPort": 80});
    let added = json!({"spec": {"ports": [shifted, {"name": "tls", "port": 443}]}});
    let companion = delegating.carriers("web").await?.remove(0)["metadata"]["name"].as_str().unwrap().to_owned();
    for (site, name) in [(&site, "web"), (&delegating, companion.as_str())] {
        let id = site.kind.id_annotation();
        for (edit, cause) in [
            (added.clone(), "may be another tenant's"),
            (json!({"spec": {"ports": [{"name": "tcp-80", "port": 443}]}}), "may be another tenant's"),
            (annotated(json!({id: "lb-other"})), "Berth chooses"),
            (annotated(json!({id: null})), "Berth chooses"),
            (annotated(json!({"berth.dev/claim": null})), "must stay"),
            (annotated(json!({"berth.dev/claim": "service/other/web"})), "must stay"),
            (annotated(json!({"berth.dev/claim": null})).with(json!({"spec": {"type": "NodePort"}})), "must stay"),
            (annotated(json!({"service.beta.kubernetes.io/alicloud-loadbalancer-spec": "slb.s3.large"})), "shares"),
        ] {
            let refusal = site.patch(name, edit).await.unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
        site.patch(name, json!({"metadata": {"labels": {"team": "a"}}})).await?;
    }

    // The ways that the refusal and the manual give.
    site.patch("web", added.with(json!({"spec": {"type": "ClusterIP"}}))).await?;
    site.has(&[&["80 victim", "81 web", "443 victim", "444 web"]]).await?;
    replace(&cluster, &site.service("web", &["80"]).with(json!({"spec": {"type": "LoadBalancer"}}))).await?;
    site.has(&[&["80 victim", "81 web", "443 victim"]]).await?;
    assert_eq!(site.harm().await, [""; 0]);

    // No Service depends on Berth being up, and no other is guarded.
    let web = site.path("web");
    cluster.kill_berth().await?;
    cluster.patch("services", &web, json!({"spec": {"selector": {"track": "new"}}})).await?;
    let own =
        json!({"metadata": {"annotations": {Kind::Tke.id_annotation(): "lb-own"}}, "spec": {"type": "LoadBalancer"}});
    for ports in [&["80"][..], &["80", "443"]] {
        cluster.apply([plain_service("own", ports).with(own.clone())]).await?;
    }
    cluster.finish().await
}
