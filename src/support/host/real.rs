//! The machine that the process really runs on.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use berth_store::{Disk, SledDisk};
use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream, UnixListener};

use super::{Host, Listener, PanicHook, SendError, Stream, Work};
use crate::support::pace::Paces;

#[derive(Default)]
pub(super) struct RealHost {
    paces: Paces,
}

impl Host for RealHost {
    fn api_client(&self, config: kube::Config) -> kube::Result<kube::Client> {
        config.try_into()
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Listener>> {
        Box::pin(async move { TcpListener::bind(address).await?.try_into() })
    }

    fn listen_in_file(&self, path: &Path) -> io::Result<UnixListener> {
        UnixListener::bind(path)
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Stream>> {
        let address = address.to_owned();
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Stream)
        })
    }

    fn send(&self, request: reqwest::RequestBuilder) -> BoxFuture<'static, Result<reqwest::Response, SendError>> {
        Box::pin(async { Ok(request.send().await?) })
    }

    fn paces(&self) -> &Paces {
        &self.paces
    }

    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(SledDisk)
    }

    fn start_blocking(&self, work: Work) {
        tokio::task::spawn_blocking(work);
    }

    fn start_thread(&self, name: &str, work: Work) -> io::Result<()> {
        std::thread::Builder::new().name(name.into()).spawn(work)?;
        Ok(())
    }

    fn on_panic(&self, hook: PanicHook) {
        let print_backtrace = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            hook(panic);
            print_backtrace(panic);
        }));
    }

    fn crash(&self) {
        std::process::exit(1)
    }
}
