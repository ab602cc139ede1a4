//! Lists, watches and permissions.

use super::*;

#[test]
fn selectors_and_pages_cut_a_list() -> Result<()> {
    answers_alike(async |api| {
        for (name, tier) in [("d", json!("web")), ("c", json!("db")), ("b", json!("web")), ("a", Value::Null)] {
            api.create(200, MAPS, config_map(name, json!({}).with(json!({"example.com/tier": tier, "all": "yes"}))))
                .await?;
        }
        for selector in
            ["KEY=web", "KEY==db", "KEY!=web", "KEY", "!KEY", "KEY+in+(web,db),KEY!=db", "KEY+notin+(web,x)"]
        {
            api.get(200, &format!("{MAPS}?labelSelector={}", selector.replace("KEY", "example.com/tier"))).await?;
        }
        for selector in ["metadata.name=b", "metadata.name!=b"] {
            api.get(200, &format!("{MAPS}?fieldSelector={selector}")).await?;
        }
        api.create(200, &format!("/api/v1/namespaces/{NAMESPACE}/configmaps"), config_map("e", json!({"all": "yes"})))
            .await?;
        api.get(200, "/api/v1/configmaps?labelSelector=all").await?;

        let secrets = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
        api.create(200, &secrets, secret("plain", json!({"token": "a"}))).await?;
        api.create(200, &secrets, secret("typed", json!({"token": "b"})).with(json!({"type": "example.com/own"})))
            .await?;
        api.get(200, &format!("{secrets}?fieldSelector=type!=example.com/own")).await?;

        // Later pages show the list as it was at the first.
        let first = api.get(200, &format!("{MAPS}?limit=3")).await?;
        api.create(200, MAPS, config_map("late", json!({}))).await?;
        api.delete(200, &format!("{MAPS}/d"), Value::Null).await?;
        let token = first["metadata"]["continue"].as_str().context("there is one page")?;
        let second = api.get(200, &format!("{MAPS}?limit=3&continue={token}")).await?;
        api.note("the pages have one version", json!(since(&first) == since(&second)));
        api.get(200, &format!("{MAPS}?limit=4")).await.map(drop)
    })
}

#[test]
fn a_watch_resumes_and_follows_its_selection() -> Result<()> {
    answers_alike(async |api| {
        let path = format!("{MAPS}/web");
        let empty = api.get(200, MAPS).await?;
        let first = api.create(200, MAPS, config_map("web", json!({"tier": "db"}))).await?;
        for tier in ["web", "web", "db", "web"] {
            api.merge(200, &path, metadata(json!({"labels": {"tier": tier}}))).await?;
        }
        api.merge(200, &path, json!({"data": {"a": "2"}})).await?;
        api.delete(200, &path, Value::Null).await?;

        let all = api.watch(6, MAPS, &since(&empty)).await?;
        api.watch(2, MAPS, &since(&all[3]["object"])).await?;
        api.watch(5, MAPS, &format!("labelSelector=tier=web&{}", since(&first))).await.map(drop)
    })
}

/// The simulated server ends each watch with a bookmark. The real one promises none, and seldom sends one so soon.
#[test]
fn a_watch_that_resumes_from_a_bookmark_misses_nothing() -> Result<()> {
    answers_alike(async |api| {
        let empty = api.get(200, MAPS).await?;
        api.create(200, MAPS, config_map("other", json!({}))).await?;
        let query = format!("timeoutSeconds=1&labelSelector=tier&{}", since(&empty));
        api.note("the events without bookmarks", json!(api.events(MAPS, &query).await?));
        let bookmarks = api.events(MAPS, &format!("allowWatchBookmarks=true&{query}")).await?;
        ensure!(bookmarks.iter().all(|event| event["type"] == "BOOKMARK"), "{bookmarks:?}");
        ensure!(!bookmarks.is_empty() || !berth_rig::is_simulating(), "there is no bookmark");

        api.create(200, MAPS, config_map("later", json!({"tier": "web"}))).await?;
        let newest = bookmarks.last().map_or(&empty, |bookmark| &bookmark["object"]);
        api.watch(1, MAPS, &format!("labelSelector=tier&{}", since(newest))).await.map(drop)
    })
}

#[test]
fn the_charts_account_may_do_only_what_its_roles_say() -> Result<()> {
    answers_alike(async |api| {
        api.create(200, PODS, pod("web", "web", &[])).await?;
        api.use_the_charts_account().await?;
        let own_secrets = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
        let account = Objects::new(api.client.clone());
        for path in [PODS, &own_secrets] {
            wait_for("the roles to hold", async || {
                account.request("GET", path, "application/json", &Value::Null).await
            })
            .await?;
            api.get(200, path).await?;
        }
        api.get(403, "/api/v1/secrets").await?;
        api.get(403, "/api/v1/namespaces/default/secrets/absent").await?;
        api.get(404, &format!("{CLAIMS}/absent")).await?;
        api.merge(200, &format!("{PODS}/web/status"), json!({})).await?;
        api.delete(403, &format!("{PODS}/web"), Value::Null).await?;
        let refusal = api.get(403, MAPS).await?;
        api.note("the words of a refusal", refusal["message"].clone());

        let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        for (verb, resource, namespace) in
            [("watch", "pods", ""), ("delete", "pods", ""), ("list", "secrets", NAMESPACE)]
        {
            let review =
                json!({"spec": {"resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace}}});
            let mut reply = account.request("POST", reviews, "application/json", &review).await?;
            api.note(&format!("whether it may {verb} {resource}"), reply["status"]["allowed"].take());
        }
        Ok(())
    })
}
