//! A cluster's Berth on the rig.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output};

use anyhow::{Result, bail, ensure};
use berth_rig::{HEALTH_PORT, HISTORY_PORT, Machine, Process};
use berth_sandbox::wait_for;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct SimulatedBerth {
    machine: Machine,
    process: Option<Process>,
}

impl SimulatedBerth {
    /// It has yet to start.
    pub fn on(machine: Machine) -> Self {
        Self { machine, process: None }
    }

    pub async fn start(&mut self, args: &[String]) -> Result<()> {
        let process = self.process.insert(Process::spawn(&self.machine, args)?);
        let is_ready = async || {
            let (status, why) = self.machine.get(HEALTH_PORT, "/readyz").await?;
            Ok(ensure!(status == 200, "{why}"))
        };
        tokio::select! {
            ready = wait_for("/readyz", is_ready) => ready,
            exit = process.wait() => bail!("Berth ended as it started: {exit:?}"),
        }
    }

    pub async fn kill(&mut self) -> Result<()> {
        let Some(process) = self.process.take() else { return Ok(()) };
        ensure!(process.exited().is_none(), "Berth ended by itself: {:?}", process.exited());
        process.kill().await;
        Ok(())
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.process.as_ref().expect("Berth does not run").set_paused(is_paused);
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn lose_volume(&self) -> Result<()> {
        self.machine.lose_volume()
    }

    pub fn output(&self) -> String {
        self.machine.log()
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(self.machine.get(HEALTH_PORT, "/metrics").await?.1)
    }

    /// Runs a real command that reads the log. Simulated time passes only while Berth answers it.
    pub async fn ask(&self, mut command: Command) -> Result<Output> {
        if self.process.is_none() {
            let mut backup = tempfile::NamedTempFile::new()?;
            self.machine.stopped_log()?.backup(&mut backup)?;
            return Ok(command.arg("--backup").arg(backup.path()).output()?);
        }
        let bridge = TcpListener::bind("127.0.0.1:0")?;
        let address = bridge.local_addr()?;
        command.arg(format!("--server=http://{address}"));
        let running = std::thread::spawn(move || {
            let output = command.output();
            // A connection without a request says that it has ended.
            TcpStream::connect(address).and(output)
        });
        loop {
            let (mut client, _) = bridge.accept()?;
            let Some(path) = requested_path(&client)? else { return Ok(running.join().unwrap()?) };
            client.write_all(&self.history_response(&path).await?)?;
        }
    }

    /// With its head. In this version of HTTP, the end of the connection is the end of the body.
    async fn history_response(&self, path: &str) -> Result<Vec<u8>> {
        let mut server = self.machine.connect(HISTORY_PORT)?;
        server.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await?;
        let mut response = Vec::new();
        server.read_to_end(&mut response).await?;
        Ok(response)
    }
}

/// Reads the whole head of a GET.
fn requested_path(client: &TcpStream) -> Result<Option<String>> {
    let lines = BufReader::new(client).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<Result<Vec<_>, _>>()?;
    Ok(head.first().and_then(|line| line.split(' ').nth(1)).map(str::to_owned))
}
