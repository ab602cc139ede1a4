//! What one simulated process takes from its machine.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use berth::{Host, Listener, Paces, PanicHook, SendError, Stream, Work};
use berth_store::Disk;
use futures::StreamExt;
use futures::future::BoxFuture;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::ServiceExt;

use crate::api_server::{Account, ApiServer};
use crate::disk::SimulatedDisk;
use crate::faults::{Faults, REFUSAL, SharedFaults};
use crate::network::{Network, refused};

const LONGEST_WAY: Duration = Duration::from_secs(1);

/// A request, as it leaves a process.
pub struct Sent<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub body: &'a [u8],
}

pub type Tap = Box<dyn FnMut(&Sent) + Send>;

/// A machine's place in the network. It outlives each process.
pub struct Links {
    pub address: IpAddr,
    pub network: Arc<Network>,
    pub api_server: ApiServer,
    pub account: Account,
    pub faults: Arc<SharedFaults>,
    pub taps: Mutex<Vec<Tap>>,
}

impl Links {
    fn note(&self, sent: &Sent) {
        self.taps.lock().iter_mut().for_each(|tap| tap(sent));
    }

    async fn delay(&self) {
        self.faults.delay(|faults| faults.network_delay).await;
    }

    async fn call_api_server(self: Arc<Self>, request: Request<kube::client::Body>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        self.note(&Sent { method: &head.method, path: head.uri.path(), body: &body });
        self.delay().await;
        let is_read = head.method == Method::GET;
        let is_among = |parts: &BTreeSet<&str>| !is_read && parts.iter().any(|part| head.uri.path().contains(part));
        self.faults.wait_while(|faults| faults.is_cut_from_api_server || is_among(&faults.hanging_writes)).await;
        let refusal = self.faults.read(|faults| {
            if faults.throttled_percent > 0 && fastrand::u8(..100) < faults.throttled_percent {
                Some(refusal(429, "Too many requests, please try again later.", faults.retry_after))
            } else {
                is_among(&faults.refused_writes).then(|| refusal(403, REFUSAL, None))
            }
        });
        let response = refusal.unwrap_or_else(|| self.api_server.answer(&self.account, &head, &body));
        self.delay().await;

        let last_word: Arc<str> = head.uri.path().rsplit('/').next().unwrap_or_default().into();
        let is_held_up =
            move |faults: &Faults| faults.is_cut_from_api_server || is_read && faults.late_kinds.contains(&*last_word);
        self.faults.wait_while(&is_held_up).await;
        let faults = self.faults.clone();
        let deliver = move |piece| {
            let faults = faults.clone();
            let is_held_up = is_held_up.clone();
            async move {
                faults.wait_while(is_held_up).await;
                piece
            }
        };
        Ok(response.map(|body| Body::from_stream(body.into_data_stream().then(deliver))))
    }

    async fn call_driver(self: Arc<Self>, request: reqwest::Request) -> Result<reqwest::Response, SendError> {
        let unsent = |cause: String| SendError { cause, may_have_arrived: false };
        let url = request.url();
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        self.note(&Sent { method: request.method(), path: url.path(), body });
        let left = Instant::now();
        self.delay().await;
        // A request that has left does not wait out its sender's pause. So one that would have, counts as lost.
        if left.elapsed() > LONGEST_WAY {
            return Err(unsent("the connection was reset".into()));
        }

        let server = self.network.server_at(url).ok_or_else(|| unsent(refused().to_string()))?;
        let mut arrived = Request::new(Body::from(body.to_vec()));
        *arrived.method_mut() = request.method().clone();
        *arrived.headers_mut() = request.headers().clone();
        *arrived.uri_mut() = url[url::Position::BeforePath..].parse().map_err(|_| unsent("a bad path".into()))?;
        let Ok::<_, Infallible>(response) = server.oneshot(arrived).await;
        self.delay().await;
        Ok(response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into())
    }
}

fn refusal(code: u16, message: &str, retry_after: Option<u64>) -> Response<Body> {
    let status = serde_json::json!({"kind": "Status", "status": "Failure", "code": code, "message": message});
    let mut response = Response::new(Body::from(status.to_string()));
    *response.status_mut() = http::StatusCode::from_u16(code).unwrap_or_default();
    response.headers_mut().extend(retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())));
    response
}

pub struct SimulatedHost {
    pub links: Arc<Links>,
    pub disk: Arc<SimulatedDisk>,
    pub has_crashed: AtomicBool,
    paces: Paces,
}

impl SimulatedHost {
    pub fn new(links: Arc<Links>) -> Self {
        Self { links, disk: Arc::default(), has_crashed: false.into(), paces: Paces::default() }
    }
}

impl Host for SimulatedHost {
    fn api_client(&self, config: kube::Config) -> kube::Result<kube::Client> {
        let links = self.links.clone();
        let service = tower::service_fn(move |request| links.clone().call_api_server(request));
        Ok(kube::Client::new(service, config.default_namespace))
    }

    /// A machine has one address, whichever is asked for.
    fn listen(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Listener>> {
        let listener = self.links.network.listen(SocketAddr::new(self.links.address, address.port()));
        Box::pin(std::future::ready(listener))
    }

    fn listen_in_file(&self, _: &Path) -> io::Result<tokio::net::UnixListener> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a simulated volume holds no sockets"))
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Stream>> {
        let links = self.links.clone();
        let address = address.parse().map_err(io::Error::other);
        Box::pin(async move {
            links.delay().await;
            links.network.connect(links.address, address?).await
        })
    }

    fn send(&self, request: reqwest::RequestBuilder) -> BoxFuture<'static, Result<reqwest::Response, SendError>> {
        let links = self.links.clone();
        Box::pin(async { links.call_driver(request.build()?).await })
    }

    fn paces(&self) -> &Paces {
        &self.paces
    }

    fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    fn start_blocking(&self, work: Work) {
        work();
    }

    fn start_thread(&self, _: &str, work: Work) -> io::Result<()> {
        work();
        Ok(())
    }

    /// Any panic ends the simulation.
    fn on_panic(&self, _: PanicHook) {}

    fn crash(&self) {
        self.has_crashed.store(true, Ordering::Relaxed);
    }
}
