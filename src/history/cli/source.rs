//! Where the log is: in files, or with a running controller.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use berth_actors::model::Seq;
use berth_store::{Archive, Error};
use reqwest::{Client, ClientBuilder, Response};
use serde::Serialize;
use tokio::runtime::Runtime;
use url::Url;

use super::print::note;
use crate::history::Peers;
use crate::history::query::problem::Problem;
use crate::history::query::replay::Integrity;
use crate::history::query::state::State;
use crate::history::query::{Question, Reader};
use crate::history::server::socket;
use crate::support::TokenFile;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Where the log is")]
pub struct SourceArgs {
    /// A controller's data folder, whether it is running or not; or a backup
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file that `berth log backup` wrote
    #[arg(long, env = "BERTH_BACKUP", value_name = "FILE")]
    backup: Option<PathBuf>,
    /// A running controller's --history-listen, such as http://127.0.0.1:9402
    #[arg(long, env = "BERTH_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A file with the token for --server
    #[arg(long, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub enum Source {
    Files(Reader),
    Running(Remote),
}

impl SourceArgs {
    pub fn open(&self) -> Result<Source> {
        const SERVER: &str = "BERTH_SERVER";
        let given = [
            ("BERTH_DATA_DIR", self.data_dir.as_deref().map(Path::as_os_str)),
            ("BERTH_BACKUP", self.backup.as_deref().map(Path::as_os_str)),
            (SERVER, self.server.as_deref().map(OsStr::new)),
        ];
        let mut given: Vec<_> = given.into_iter().filter_map(|(variable, value)| Some((variable, value?))).collect();
        // A flag beats a variable, such as the BERTH_DATA_DIR of the controller's own container.
        if given.len() > 1 {
            given.retain(|(variable, value)| std::env::var_os(variable).as_deref() != Some(value));
        }
        match given[..] {
            [(SERVER, url)] => Remote::at_url(&url.to_string_lossy(), self.token_file.as_deref()).map(Source::Running),
            [(_, path)] => Source::at_path(Path::new(path)),
            _ => bail!("say where the log is, with exactly one of --data-dir DIR, --backup FILE and --server URL"),
        }
    }
}

/// Writes a backup of the log in a folder, whether or not a controller runs on it. It blocks.
pub fn copy_log(data_dir: &Path, out: &mut impl Write) -> Result<()> {
    Source::at_path(data_dir)?.backup(out)
}

/// What the controller that runs on a folder finds wrong with itself. It blocks.
pub fn own_problems(data_dir: &Path) -> Result<Vec<String>> {
    let state = Source::Running(Remote::in_folder(data_dir)?).ask(&State { brief: true, ..State::default() })?;
    Ok(state.problems.into_iter().filter(Problem::is_berths_own).filter_map(|problem| problem.message).collect())
}

/// How the controller that runs on a folder stands with its peers, if it has any. It blocks.
pub fn own_peers(data_dir: &Path) -> Option<Peers> {
    Remote::in_folder(data_dir).ok()?.peers()
}

impl Source {
    fn at_path(path: &Path) -> Result<Self> {
        match Archive::open(path) {
            Err(Error::Locked(_)) => Remote::in_folder(path).map(Self::Running),
            archive => Ok(Self::Files(Reader::stopped(archive?))),
        }
    }

    /// Says so if answers may stop short, because the log's end is damaged or it is a standby's.
    pub fn warn_if_incomplete(self) -> Self {
        let warning = match &self {
            Self::Files(reader) => {
                reader.archive.end_error().map(|damage| format!("the log's end is missing: {damage}"))
            }
            Self::Running(remote) => remote.peers().filter(|peers| peers.is_standby).map(|peers| peers.summary),
        };
        if let Some(warning) = warning {
            note(&warning);
        }
        self
    }

    pub fn ask<Q: Question>(&self, question: &Q) -> Result<Q::Answer> {
        match self {
            Self::Files(reader) => question.answer(reader),
            Self::Running(remote) => remote.runtime.block_on(async {
                let answer = remote.get(Q::NAME, question).await?.json().await;
                answer.map_err(|error| remote.unreachable(error))
            }),
        }
    }

    pub fn backup(&self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Files(reader) => Ok(reader.archive.backup(out)?),
            Self::Running(remote) => match remote.runtime.block_on(remote.backup(out)) {
                // An answer that breaks off cannot say why, and damage is the likeliest cause.
                Err(broken) if !broken.is::<std::io::Error>() => Err(self.ask(&Integrity {}).err().unwrap_or(broken)),
                outcome => outcome,
            },
        }
    }
}

pub struct Remote {
    runtime: Runtime,
    client: Client,
    base: Url,
    token: Option<String>,
    /// For error messages.
    name: String,
    _socket: Option<socket::Address>,
}

impl Remote {
    fn new(client: ClientBuilder, base: Url, name: String) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Loading the system's certificates is slow, and fails in an image that has none.
        let client = if base.scheme() == "http" { client.tls_certs_only([]) } else { client };
        // The runtime sleeps between questions, so it would not notice a kept connection closing.
        let client = client.pool_max_idle_per_host(0).connect_timeout(CONNECT_DEADLINE);
        let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { runtime, client, base, token: None, name, _socket: None })
    }

    fn at_url(text: &str, token_file: Option<&Path>) -> Result<Self> {
        let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("--server {text:?} is not a URL such as http://127.0.0.1:9402"))?;
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let client = if is_local { Client::builder().no_proxy() } else { Client::builder() };
        let name = url.origin().ascii_serialization();
        Ok(Self { token: token_file.map(TokenFile::first_token).transpose()?, ..Self::new(client, url, name)? })
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let name = format!("the controller that has locked {}", folder.display());
        let socket = socket::Address::new(folder).with_context(|| format!("cannot reach {name}"))?;
        let client = Client::builder().unix_socket(socket.path.clone());
        Ok(Self { _socket: Some(socket), ..Self::new(client, Url::parse("http://localhost/")?, name)? })
    }

    async fn backup(&self, out: &mut impl Write) -> Result<()> {
        let mut response = self.get("log/backup", &()).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            out.write_all(&chunk)?;
        }
        Ok(out.flush()?)
    }

    /// Returns when the log has grown beyond `known`, or after a while.
    pub fn wait(&self, known: Seq) -> Result<()> {
        self.runtime.block_on(self.get("head", &[("known", known)]))?;
        Ok(())
    }

    /// A failure shows at the question that follows.
    fn peers(&self) -> Option<Peers> {
        let head =
            self.runtime.block_on(async { self.get("head", &()).await.ok()?.json::<serde_json::Value>().await.ok() });
        serde_json::from_value(head?.get("peers")?.clone()).ok()
    }

    async fn get(&self, route: &str, query: &impl Serialize) -> Result<Response> {
        let mut request = self.client.get(self.base.join(&format!("api/v1/{route}"))?).query(query);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<serde_json::Value>().await.unwrap_or_default()["error"].as_str() {
            Some(error) => bail!("{error}"),
            None => bail!("{} answered {status}; is it a controller's --history-listen?", self.name),
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!("no answer from {}: {}", self.name, anyhow::Error::new(error).root_cause())
    }
}
