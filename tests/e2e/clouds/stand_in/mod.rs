//! Loopback servers that stand in for the three clouds' APIs, and enforce their documented rules.

mod alibaba;
mod exchange;
mod huawei;
mod state;
mod tencent;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use self::exchange::Exchange;
pub use self::state::{Account, Fault, Instance, Listener, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Cloud {
    Tencent,
    Alibaba,
    Huawei,
}

/// It runs on a thread of its own, or on the rig, until it is dropped, and accepts any region and project.
pub struct StandIn {
    pub cloud: Cloud,
    /// The `endpoint` of a driver. It serves the cloud's other APIs (CVM, VPC) too.
    pub url: String,
    account: Arc<Mutex<Account>>,
    _server: Server,
}

enum Server {
    Real { _stop: oneshot::Sender<()> },
    Simulated { _server: berth_rig::HttpServer },
}

impl StandIn {
    pub fn start(cloud: Cloud) -> Self {
        let account = Arc::new(Mutex::new(Account::new(cloud)));
        let routes = axum::Router::new().fallback(answer).with_state(account.clone());
        let (url, server) = if berth_rig::is_simulating() {
            let server = berth_rig::serve_http(routes).unwrap();
            (server.url(), Server::Simulated { _server: server })
        } else {
            serve_on_a_thread(routes)
        };
        Self { cloud, url, account, _server: server }
    }

    /// Everything that the cloud knows, to read or to change. It answers no request meanwhile.
    pub fn account(&self) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        account.finish_tasks();
        account
    }

    /// The data of a Secret with the credentials that it accepts now.
    pub fn credentials(&self) -> BTreeMap<String, String> {
        let account = self.account();
        let pair = [("accessKeyId", account.key_id.clone()), ("accessKeySecret", account.key_secret.clone())];
        let token = account.token.clone().map(|token| ("securityToken", token));
        pair.into_iter().chain(token).map(|(key, value)| (key.into(), value)).collect()
    }
}

fn serve_on_a_thread(routes: axum::Router) -> (String, Server) {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let (stop, stopped) = oneshot::channel();
    let serve = async move {
        tokio::select! {
            served = axum::serve(tokio::net::TcpListener::from_std(socket).unwrap(), routes) => served.unwrap(),
            _ = stopped => {}
        }
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    (url, Server::Real { _stop: stop })
}

async fn answer(State(account): State<Arc<Mutex<Account>>>, head: http::request::Parts, body: String) -> Response {
    let mut account = account.lock();
    account.finish_tasks();
    let mut exchange = Exchange::new(account.cloud, &head, body);
    let api = match account.cloud {
        Cloud::Tencent => tencent::API,
        Cloud::Alibaba => alibaba::API,
        Cloud::Huawei => huawei::API,
    };
    exchange.action = (api.action)(&exchange);
    let fault = account.take_fault(&exchange.action);
    let result = (api.authenticate)(&mut account, &exchange).and_then(|()| match fault {
        Some(Fault::Refuse(code)) => Err(exchange::Refusal::new(code, format!("refused: {}", exchange.body))),
        Some(Fault::Throttle) => Err(api.throttled()),
        _ if account.is_over_rate(&exchange.action) => Err(api.throttled()),
        _ => (api.serve)(&mut account, &exchange, fault),
    });
    exchange.refusal = result.as_ref().err().map(|refusal| refusal.code);
    let status;
    (status, exchange.reply) = (api.wrap)(&account, result);
    let reply = exchange.reply.to_string();
    account.exchanges.push(exchange);
    match fault {
        Some(Fault::LoseReply) => {
            let broken = futures::stream::once(async { Err::<String, _>(std::io::Error::other("lost")) });
            Body::from_stream(broken).into_response()
        }
        Some(Fault::Garble) => (StatusCode::BAD_GATEWAY, "<html>Bad Gateway</html>").into_response(),
        _ => (status, reply).into_response(),
    }
}
