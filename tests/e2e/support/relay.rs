//! A TCP relay that can go silent, as a broken network does.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub address: SocketAddr,
    silence: Arc<Mutex<CancellationToken>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, silence) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(CancellationToken::new())));
        let current = silence.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let silence = current.lock().clone();
                connections.spawn(async move {
                    if silence.is_cancelled() {
                        return;
                    }
                    let Ok(mut server) = TcpStream::connect(target).await else { return };
                    if silence
                        .run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server))
                        .await
                        .is_none()
                    {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        Self { address, silence, _task: AbortOnDropHandle::new(task) }
    }

    /// The open connections stay open, and never carry another byte. New ones work.
    pub fn silence_open_connections(&self) {
        std::mem::take(&mut *self.silence.lock()).cancel();
    }

    /// Silences the open connections, and closes each new one until [`Self::mend`].
    pub fn cut(&self) {
        self.silence.lock().cancel();
    }

    pub fn mend(&self) {
        let mut silence = self.silence.lock();
        if silence.is_cancelled() {
            *silence = CancellationToken::new();
        }
    }
}
