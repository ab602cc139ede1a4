//! A running controller's history API.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use berth_actors::model::Seq;
use reqwest::{Client, ClientBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use url::{Position, Url};

use super::leader::{KubeArgs, Leader};
use crate::history::Peers;
use crate::history::server::socket;
use crate::support::TokenFile;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const LOCALHOST: &str = "http://localhost/";

pub struct Remote {
    runtime: Runtime,
    client: Client,
    base: Url,
    way: Way,
    /// For error messages.
    name: String,
}

enum Way {
    Url { token: Option<String> },
    Socket { _address: socket::Address },
    Cluster(Box<Leader>),
}

fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn client(builder: ClientBuilder, base: &Url) -> Result<Client> {
    // Loading the system's certificates is slow, and fails in an image that has none.
    let builder = if base.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    // The runtime sleeps between questions, so it would not notice a kept connection closing.
    let builder = builder.pool_max_idle_per_host(0).connect_timeout(CONNECT_DEADLINE);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).build()?)
}

impl Remote {
    pub fn at_url(text: &str, token_file: Option<&Path>) -> Result<Self> {
        let base = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.with_context(|| format!("--server {text:?} is not a URL such as http://127.0.0.1:9402"))?;
        let is_local = matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let builder = if is_local { Client::builder().no_proxy() } else { Client::builder() };
        let name = base.origin().ascii_serialization();
        let way = Way::Url { token: token_file.map(TokenFile::first_token).transpose()? };
        Ok(Self { runtime: runtime()?, client: client(builder, &base)?, base, way, name })
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        let name = format!("the controller that has locked {}", folder.display());
        let address = socket::Address::new(folder).with_context(|| format!("cannot reach {name}"))?;
        let base = Url::parse(LOCALHOST)?;
        let client = client(Client::builder().unix_socket(address.path.clone()), &base)?;
        Ok(Self { runtime: runtime()?, client, base, way: Way::Socket { _address: address }, name })
    }

    pub fn in_cluster(args: &KubeArgs, token_file: Option<&Path>) -> Result<Self> {
        let runtime = runtime()?;
        let leader = runtime.block_on(Leader::find(args, token_file))?;
        let base = Url::parse(LOCALHOST)?;
        let client = client(Client::builder(), &base)?;
        Ok(Self { runtime, client, base, name: leader.name(), way: Way::Cluster(Box::new(leader)) })
    }

    pub fn ask<T: DeserializeOwned>(&self, route: &str, query: &impl Serialize) -> Result<T> {
        self.runtime.block_on(async { self.get(route, query).await?.json().await.map_err(|it| self.unreachable(it)) })
    }

    pub fn backup(&self, out: &mut impl Write) -> Result<()> {
        self.runtime.block_on(async {
            let mut response = self.get("log/backup", &()).await?;
            while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
                out.write_all(&chunk)?;
            }
            Ok(out.flush()?)
        })
    }

    /// Returns when the log has grown beyond `known`, or after a while.
    pub fn wait(&self, known: Seq) -> Result<()> {
        self.ask::<serde_json::Value>("head", &[("known", known)]).map(drop)
    }

    /// A failure shows at the question that follows.
    pub fn peers(&self) -> Option<Peers> {
        let head: serde_json::Value = self.ask("head", &()).ok()?;
        serde_json::from_value(head.get("peers")?.clone()).ok()
    }

    async fn get(&self, route: &str, query: &impl Serialize) -> Result<Response> {
        let response = self.send(self.client.get(self.base.join(&format!("api/v1/{route}"))?).query(query)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<serde_json::Value>().await.unwrap_or_default()["error"].as_str() {
            Some(error) => bail!("{error}"),
            None => bail!("{} answered {status}; is it a controller's --history-listen?", self.name),
        }
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Response> {
        let request = match &self.way {
            Way::Url { token: Some(token) } => request.bearer_auth(token),
            Way::Url { token: None } | Way::Socket { .. } => request,
            Way::Cluster(leader) => {
                let url = request.build()?.url().clone();
                let request = http::Request::get(&url[Position::BeforePath..]).header("host", "localhost");
                let response = leader.send(request.body(())?).await?;
                return Ok(response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into());
            }
        };
        request.send().await.map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!("no answer from {}: {}", self.name, anyhow::Error::new(error).root_cause())
    }
}
