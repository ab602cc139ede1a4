//! Renders the state as nginx configuration.
//!
//! Only numbers, addresses, digests and the checked types of `place` are written. Paths are
//! relative to the data directory.

mod capacity;
mod http;
mod stream;
mod upstream;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use self::capacity::Capacity;
use self::http::{Hosts, HttpWriter};
use self::upstream::{CONNECT_TIMEOUT, UpstreamWriter};
use self::writer::Writer;
use super::data_dir::{ERROR_LOG, PROBE_SOCKET};
use super::installation::Installation;
use super::state::State;
use super::tls::Pem;

pub struct Config {
    /// What the probe of a worker that runs this configuration answers. nginx is reloaded when it changes.
    pub digest: String,
    /// The files that the text refers to, by name.
    pub certificates: BTreeMap<String, Pem>,
    /// The upstreams whose backends nginx gets from the resolver.
    pub resolved: Arc<BTreeSet<String>>,
    /// The upstreams whose backends are listed in the text.
    listed: BTreeSet<String>,
    capacity: Capacity,
    is_recent: bool,
    main: String,
    stream: String,
    http: String,
}

impl Config {
    pub fn render(state: &State, nginx: &Installation, max_connections: u32, previous: Option<&Self>) -> Self {
        let nothing = BTreeSet::new();
        let listed_before = previous.map_or(&nothing, |previous| &previous.listed);
        let mut upstreams = UpstreamWriter::new(nginx, state.nginx_listeners().count(), listed_before);

        let mut stream = Writer::default();
        stream.line(CONNECT_TIMEOUT);
        let mut http_ports = BTreeMap::<SocketAddr, Hosts>::new();
        for listener in state.nginx_listeners().filter(|listener| !state.unbound.contains(&listener.place.socket())) {
            let place = &listener.place;
            if place.protocol.has_rules() {
                let hosts = http_ports.entry(place.address).or_default();
                hosts.entry(place.domain.as_ref()).or_default().push(listener);
            } else {
                stream::write_listener(&mut stream, &mut upstreams, listener);
            }
        }

        let mut http = Writer::default();
        let mut certificates = BTreeMap::new();
        let mut http_writer = HttpWriter { nginx, upstreams: &mut upstreams, certificates: &mut certificates };
        http_writer.write_defaults(&mut http);
        for (&address, hosts) in &http_ports {
            http_writer.write_port(&mut http, address, hosts);
            if nginx.is_recent {
                stream::write_http_entrance(&mut stream, address);
            }
        }

        let capacity = Capacity::of(state, max_connections, nginx.max_files);
        let main = main_context(nginx, capacity);
        let digest = Sha256::digest(format!("{main}{}{}{}", stream.text, http.text, capacity.connections));
        Self {
            digest: hex::encode(digest),
            certificates,
            resolved: Arc::new(upstreams.resolved),
            listed: upstreams.listed,
            capacity,
            is_recent: nginx.is_recent,
            main,
            stream: stream.text,
            http: http.text,
        }
    }

    /// How many connections nginx carries, which the limit on open files can lower.
    pub fn max_connections(&self) -> u64 {
        self.capacity.connections
    }

    /// The text for one start or reload. What differs from one to the next is not in the digest.
    pub fn text(&self, resolver_port: u16) -> String {
        let resolver = format!("resolver 127.0.0.1:{resolver_port};");
        let mut out = Writer::default();
        out.line(&self.main);
        out.block("stream", |out| {
            out.line(&resolver);
            self.capacity.write_limits(out, fastrand::u32(..));
            out.line(&self.stream);
        });
        out.block("http", |out| {
            out.line(&resolver);
            out.line(&self.http);
            out.block("server", |out| {
                out.line(format!("listen unix:{PROBE_SOCKET};\nkeepalive_requests 2;"));
                if self.is_recent {
                    out.line("keepalive_min_timeout 0;");
                }
                out.line(format!(r#"return 200 "resolver {resolver_port}\nserving {} $pid\n";"#, self.digest));
            });
        });
        out.text
    }
}

fn main_context(nginx: &Installation, capacity: Capacity) -> String {
    let mut out = Writer::default();
    out.line("# Written by `berth driver nginx`, which undoes any edit.");
    if let Some(module) = &nginx.stream_module {
        out.line(format!("load_module {module:?};"));
    }
    if let Some(account) = &nginx.worker_account {
        out.line(format!("user {} {};", account.user.name, account.group.name));
    }
    out.line(format!("daemon off;\npid nginx.pid;\nerror_log {ERROR_LOG} error;"));
    // With one worker, one probe speaks for all traffic.
    out.line("worker_processes 1;");
    out.line(format!("events {{ worker_connections {}; }}", capacity.slots));
    out.text
}
