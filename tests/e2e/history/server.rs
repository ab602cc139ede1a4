use anyhow::Result;
use berth::history::{Server, ServerArgs};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::rig::{Berth, Rig, assert_in_order, defaults};

async fn get(rig: &Rig, path: &str, headers: &[(&str, &str)]) -> Result<reqwest::Response> {
    let request = reqwest::Client::builder().no_proxy().build()?.get(format!("{}{path}", rig.url));
    Ok(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await?)
}

#[tokio::test]
async fn refuses_foreign_hosts_and_sites() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let rig = Rig::start(dir.path(), ServerArgs { history_host: vec!["Berth.example".into()], ..defaults() }).await?;
    for path in ["/", "/api/v1/state"] {
        for host in ["localhost:1", "[::1]:9402", "berth.example"] {
            assert_eq!(get(&rig, path, &[("host", host)]).await?.status(), StatusCode::OK, "{host}");
        }
        for host in ["other.example", "localhost.other.example", "other@localhost", "192.0.2.1", ""] {
            assert_eq!(get(&rig, path, &[("host", host)]).await?.status(), StatusCode::FORBIDDEN, "{host}");
        }
    }
    assert_eq!(get(&rig, "/api/v1/state", &[("sec-fetch-site", "cross-site")]).await?.status(), StatusCode::FORBIDDEN);
    assert_in_order(get(&rig, "/", &[]).await?.headers()["content-security-policy"].to_str()?, &["default-src 'none'"]);
    rig.stop().await
}

#[tokio::test]
async fn every_failure_is_json() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let rig = Rig::start(dir.path(), defaults()).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    for (method, route, status, cause) in [
        (Method::GET, "state?at=soon", 400, "is not a time"),
        (Method::GET, "state?typo=1", 400, "typo"),
        (Method::GET, "who", 400, "endpoint"),
        (Method::GET, "history?port=70000", 400, "port"),
        (Method::GET, "head?known=x", 400, "known"),
        (Method::GET, "nothing", 404, "there is no route /api/v1/nothing"),
        (Method::GET, "moment?text=2026-12-01&zone=Mars/Olympus", 404, "add an offset"),
        (Method::POST, "state", 405, "GET"),
    ] {
        let response = client.request(method, format!("{}/api/v1/{route}", rig.url)).send().await?;
        assert_eq!(response.status(), status, "{route}");
        assert_in_order(response.json::<Value>().await?["error"].as_str().unwrap(), &[cause]);
    }
    rig.stop().await
}

#[tokio::test]
async fn a_token_guards_every_answer() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (data, token) = (dir.path().join("data"), dir.path().join("token"));
    std::fs::write(&token, "\u{feff}# operators\nops s3cret\n")?;
    let rig = Rig::start(&data, ServerArgs { history_token_file: Some(token.clone()), ..defaults() }).await?;
    for path in ["/api/v1/state", "/api/v1/head", "/api/v1/log/backup"] {
        assert_eq!(get(&rig, path, &[]).await?.status(), StatusCode::UNAUTHORIZED);
        for guess in ["Bearer ops", "Bearer operators"] {
            assert_eq!(get(&rig, path, &[("authorization", guess)]).await?.status(), StatusCode::UNAUTHORIZED);
        }
    }
    let server = Berth::with("--server", &rig.url);
    server.refuses(&["state"], "--token-file").await?;
    let state = server.text(&["state", "--token-file", token.to_str().unwrap()]).await?;
    assert_eq!(Berth::on(&data).text(&["state"]).await?, state);
    rig.stop().await?;
    server.refuses(&["state"], "no answer from http://127.0.0.1").await
}

#[tokio::test]
async fn bad_flags_fail_before_anything_starts() -> Result<()> {
    let (dir, taken) = (tempfile::tempdir()?, Server::bind(&defaults()).await?);
    for (args, cause) in [
        (ServerArgs { history_listen: "192.0.2.1:9402".parse()?, ..defaults() }, "give --history-token-file"),
        (ServerArgs { history_listen: taken.address(), ..defaults() }, "--history-listen"),
        (ServerArgs { history_token_file: Some(dir.path().join("none")), ..defaults() }, "token file"),
        (ServerArgs { history_host: vec!["http://berth/".into()], ..defaults() }, "--history-host"),
        (ServerArgs { audit_log: Some(dir.path().into()), ..defaults() }, "--audit-log"),
    ] {
        assert_in_order(&Server::bind(&args).await.err().unwrap().to_string(), &[cause]);
    }
    Ok(())
}
