//! Berth on a disk that hangs, and behind a proxy.

use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use berth_sandbox::Controller;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::{console, doctor};
use crate::support::manifests::*;
use crate::support::*;

/// Loaded into Berth, it holds up `fdatasync` for as long as a file exists.
const HANGING_DISK: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int file) {
    while (access(getenv("HANG_WHILE"), F_OK) == 0) usleep(20000);
    return syscall(SYS_fdatasync, file);
}
"#;

#[tokio::test]
async fn a_hung_disk_fails_the_readiness_check_and_a_crash_is_counted() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let [source, library, switch] = ["disk.c", "disk.so", "hang"].map(|name| cluster.dir.path().join(name));
    fs::write(&source, HANGING_DISK)?;
    ensure!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().await?.success());
    let variables = [("LD_PRELOAD", library.display().to_string()), ("HANG_WHILE", switch.display().to_string())];
    let args: Vec<_> = cluster.args.iter().map(String::as_str).collect();
    let volume = cluster.dir.path().join("a");
    let berth = Controller::spawn_with_variables(BERTH, volume, &cluster.kubeconfig, &args, &variables)?;
    cluster.berth.insert(berth).wait_ready().await?;
    assert_eq!(cluster.metric("berth_crashes_total").await?, 0.0);

    fs::write(&switch, "")?;
    let hung = Instant::now();
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    let cause = "the disk has not finished a write";
    wait_for("/readyz to fail", async || {
        let answer = http_client().get(format!("{}/readyz", cluster.berth().url())).send().await?;
        Ok(ensure!(answer.status() == 503 && answer.text().await?.contains(cause)))
    })
    .await?;
    println!("/readyz failed after {:?}", hung.elapsed());
    assert_eq!((cluster.metric("berth_log_failing").await?, cluster.metric("berth_ready").await?), (1.0, 0.0));
    assert_eq!(console(&cluster, "state").await?["problems"][0]["reason"], "LogFailing");
    assert!(doctor(&cluster).await.contains(cause));
    assert!(cluster.berth().process().log().contains("decisions wait until the disk answers"));

    fs::remove_file(&switch)?;
    cluster.berth().wait_ready().await?;
    cluster.ready("service-web").await?;
    for (signal, crashes) in [(Signal::SIGKILL, 1.0), (Signal::SIGTERM, 0.0)] {
        let berth = cluster.berth.as_mut().unwrap();
        berth.process().signal(signal)?;
        berth.process().wait().await;
        berth.restart().await?;
        assert_eq!(cluster.metric("berth_crashes_total").await?, crashes, "{signal}");
    }
    cluster.finish().await
}

/// An HTTP proxy that leads every tunnel to `target`, whatever name it is asked for.
async fn proxy_to(target: SocketAddr) -> Result<(SocketAddr, AbortOnDropHandle<()>)> {
    async fn tunnel(client: TcpStream, target: SocketAddr) -> Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(client.read_line(&mut head).await? > 0);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
        Ok(())
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let task = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, target));
        }
    });
    Ok((address, AbortOnDropHandle::new(task)))
}

#[tokio::test]
async fn https_proxy_is_used_as_kubectl_uses_it() -> Result<()> {
    let cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let server: SocketAddr = cluster.plane.url().trim_start_matches("https://").parse()?;
    let (proxy, _running) = proxy_to(server).await?;
    let mut config: Value = serde_json::from_str(&fs::read_to_string(&cluster.kubeconfig)?)?;
    // Not a name that is exempt, but one that stays on this machine should the proxy be passed over.
    let beyond = json!({"server": format!("https://beyond.localhost:{}", berth_sandbox::free_port()?), "tls-server-name": server.ip()});
    config["clusters"][0]["cluster"] = config["clusters"][0]["cluster"].take().with(beyond);
    let remote = cluster.dir.path().join("remote.kubeconfig");
    fs::write(&remote, config.to_string())?;

    let closed = format!("http://127.0.0.1:{}", berth_sandbox::free_port()?);
    for (kubeconfig, variable, wanted) in [
        (&remote, format!("http://someone:s3cret@{proxy}"), "ok    cluster"),
        (&remote, proxy.to_string(), "ok    cluster"),
        (&cluster.kubeconfig, closed, "ok    cluster"),
        (&remote, format!("ftp://someone:s3cret@{proxy}"), "not ftp; check HTTPS_PROXY"),
    ] {
        let mut doctor = Command::new(BERTH);
        doctor
            .args(["doctor", "--apis=pools", "--kubeconfig"])
            .arg(kubeconfig)
            .arg("--data-dir")
            .arg(cluster.data_dir());
        let said = String::from_utf8(doctor.env_clear().env("HTTPS_PROXY", &variable).output().await?.stdout)?;
        assert!(said.contains(wanted) && !said.contains("s3cret"), "{variable}: {said}");
    }
    cluster.hand_on().await
}
