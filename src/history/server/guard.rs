//! Who may use the TCP listener.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_actors::model::Team;
use http::uri::Authority;
use http::{HeaderValue, StatusCode, header};
use tracing::warn;

use super::api::failure;
use crate::support::TokenFile;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Guard {
    names: Vec<String>,
    is_loopback: bool,
    tokens: Option<TokenFile>,
}

/// The name or address in a Host header, without its port.
fn host_of(authority: &str) -> Option<String> {
    if authority.contains('@') {
        return None;
    }
    let authority: Authority = authority.parse().ok()?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

impl Guard {
    pub fn new(hosts: &[String], is_loopback: bool, tokens: Option<TokenFile>) -> Result<Self> {
        let mut names = vec!["localhost".to_owned()];
        for host in hosts {
            let name = host_of(host);
            ensure!(name.is_some(), "--history-host {host:?} is not a host name such as berth.example.com");
            names.extend(name);
        }
        Ok(Self { names, is_loopback, tokens })
    }

    /// Another site can point a name of its own at this listener, but it cannot own an address.
    fn knows(&self, host: &str) -> bool {
        self.names.iter().any(|name| name == host)
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || !self.is_loopback)
    }
}

fn header_of<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub async fn check_host(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match header_of(&request, "host").and_then(host_of) {
        Some(host) if guard.knows(&host) => next.run(request).await,
        _ => failure(StatusCode::FORBIDDEN, "this Host is not allowed; add it with `berth run --history-host`"),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn check_caller(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    // Another site's page could not read an answer, but it could keep the server busy.
    if matches!(header_of(&request, "sec-fetch-site"), Some("cross-site" | "same-site")) {
        return failure(StatusCode::FORBIDDEN, "other sites may not call this API");
    }
    let Some(tokens) = &guard.tokens else { return next.run(request).await };
    let token = header_of(&request, "authorization").and_then(|value| value.split_once(' '));
    let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
    match tokens.bearer(token.trim()).await {
        Ok(Some(bearer)) => {
            if let Some(namespaces) = bearer.namespaces {
                request.extensions_mut().insert(Arc::new(Team::new(namespaces)));
            }
            next.run(request).await
        }
        Ok(None) => {
            let refusal = failure(StatusCode::UNAUTHORIZED, "the token is missing or wrong; give --token-file");
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
        }
        Err(error) => {
            warn!("{error:#}");
            failure(StatusCode::SERVICE_UNAVAILABLE, "the controller cannot read its token file")
        }
    }
}
