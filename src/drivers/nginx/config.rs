//! Renders the state as nginx configuration.
//!
//! Only numbers, addresses, digests and the checked types of `place` are written. Paths are
//! relative to the data directory.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use sha2::{Digest, Sha256};

use super::data_dir::{ERROR_LOG, PROBE_SOCKET, TLS_DIR};
use super::installation::Installation;
use super::place::{Domain, Protocol};
use super::settings::Scheduler;
use super::state::{Listener, State};
use super::tls::Pem;

/// Nothing is buffered on disk, so workers need no access to the data directory. TLS sessions are
/// not resumed, since some versions resume one host's session for another.
const HTTP_DEFAULTS: &str = r#"access_log off;
server_tokens off;
absolute_redirect off;
server_names_hash_bucket_size 512;
server_names_hash_max_size 8192;
client_max_body_size 0;
proxy_request_buffering off;
proxy_buffering off;
proxy_buffer_size 16k;
proxy_buffers 4 16k;
proxy_http_version 1.1;
proxy_connect_timeout 5s;
proxy_redirect off;
map $http_upgrade $upstream_connection { default upgrade; "" close; }
proxy_set_header Host $http_host;
proxy_set_header Upgrade $http_upgrade;
proxy_set_header Connection $upstream_connection;
proxy_set_header X-Forwarded-For $remote_addr;
proxy_set_header X-Forwarded-Proto $scheme;"#;

const TLS_DEFAULTS: &str = "ssl_protocols TLSv1.2 TLSv1.3;
ssl_session_cache off;
ssl_session_tickets off;
ssl_verify_depth 4;";

pub struct Config {
    pub text: String,
    /// What the probe of a worker that runs this configuration answers.
    pub digest: String,
    /// The files that the text refers to, by name.
    pub certificates: BTreeMap<String, Pem>,
}

/// The rules of one HTTP or HTTPS port, by host.
type Hosts<'a> = BTreeMap<Option<&'a Domain>, Vec<&'a Listener>>;

#[derive(Default)]
struct Writer {
    text: String,
    depth: usize,
    certificates: BTreeMap<String, Pem>,
}

impl Config {
    pub fn render(state: &State, nginx: &Installation) -> Self {
        let mut streams = Vec::new();
        let mut ports = BTreeMap::<SocketAddr, Hosts>::new();
        for listener in &state.listeners {
            match &listener.place {
                place if state.unbound.contains(&place.socket()) => {}
                place if place.protocol.has_rules() => {
                    let hosts = ports.entry(place.address).or_default();
                    hosts.entry(place.domain.as_ref()).or_default().push(listener);
                }
                _ => streams.push(listener),
            }
        }

        let mut out = Writer::default();
        out.main_context(nginx);
        out.block("stream", |out| {
            out.line("proxy_connect_timeout 5s;");
            streams.iter().for_each(|listener| out.stream_server(listener));
        });
        let digest = out.block("http", |out| {
            out.http_defaults(nginx);
            ports.iter().for_each(|(address, hosts)| out.http_port(*address, hosts));
            out.probe_server(nginx)
        });
        Self { text: out.text, digest, certificates: out.certificates }
    }
}

impl Writer {
    fn line(&mut self, lines: impl AsRef<str>) {
        for line in lines.as_ref().lines() {
            self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
        }
    }

    fn block<T>(&mut self, head: impl AsRef<str>, body: impl FnOnce(&mut Self) -> T) -> T {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        self.line("}");
        result
    }

    fn main_context(&mut self, nginx: &Installation) {
        self.line("# Written by `berth driver nginx`, which undoes any edit.");
        if let Some(module) = &nginx.stream_module {
            self.line(format!("load_module {module:?};"));
        }
        if let Some((user, group)) = &nginx.worker_account {
            self.line(format!("user {user} {group};"));
        }
        self.line(format!("daemon off;\npid nginx.pid;\nerror_log {ERROR_LOG} error;"));
        // With one worker, one probe speaks for all traffic and a UDP flow is one session.
        self.line("worker_processes 1;");
        self.line(format!("events {{ worker_connections {}; }}", nginx.worker_connections));
    }

    fn stream_server(&mut self, listener: &Listener) {
        let Listener { place, settings, .. } = listener;
        let upstream = self.upstream(listener);
        self.block("server", |out| {
            let udp = if place.protocol == Protocol::Udp { " udp" } else { "" };
            out.line(format!("listen {}{udp};", place.address));
            out.access_rules(listener);
            let Some(upstream) = upstream else { return out.line(r#"return "";"#) };
            out.line(format!("proxy_pass {upstream};\nproxy_timeout {}s;", settings.idle_seconds));
            if settings.proxy_protocol {
                out.line("proxy_protocol on;");
            }
            if place.protocol == Protocol::Tcp {
                out.line("proxy_half_close on;");
            }
        });
    }

    /// Writes the listener's upstream and returns its name, unless no backend takes traffic.
    fn upstream(&mut self, listener: &Listener) -> Option<String> {
        let backends: Vec<_> = listener.backends.iter().filter(|(_, weight)| **weight > 0).collect();
        // Hashing takes time and memory in proportion to the weights.
        let unit = backends.iter().map(|(_, weight)| **weight).reduce(greatest_common_divisor)?;
        let name = format!("u{}", hex::encode(&Sha256::digest(&listener.id)[..12]));
        self.block(format!("upstream {name}"), |out| {
            match (listener.settings.scheduler, listener.place.protocol) {
                // A reload forgets UDP sessions. Hashing sends a flow back to the same backend.
                (Scheduler::Wrr, Protocol::Udp) => {
                    out.line("hash $remote_addr:$remote_port consistent;");
                }
                (Scheduler::Wrr, _) => {}
                (Scheduler::LeastConn, _) => out.line("least_conn;"),
                (Scheduler::IpHash, _) => out.line("hash $remote_addr consistent;"),
            }
            for (address, weight) in backends {
                out.line(format!("server {address} weight={} max_fails=0;", weight / unit));
            }
        });
        Some(name)
    }

    fn access_rules(&mut self, listener: &Listener) {
        let ranges = &listener.settings.source_ranges;
        for range in ranges {
            self.line(format!("allow {}/{};", range.network, range.prefix_length));
        }
        if !ranges.is_empty() {
            self.line("deny all;");
        }
    }

    fn http_defaults(&mut self, nginx: &Installation) {
        self.line(HTTP_DEFAULTS);
        for module in &nginx.temp_path_modules {
            self.line(format!("{module}_temp_path temp;"));
        }
        // Left alone, a reload closes a busy connection just as its next request is sent.
        self.line(if nginx.has_keepalive_min_timeout { "keepalive_min_timeout 1s;" } else { "keepalive_requests 1;" });
    }

    fn http_port(&mut self, address: SocketAddr, hosts: &Hosts) {
        let Some(first) = hosts.values().flatten().next() else { return };
        if !hosts.contains_key(&None) {
            self.http_server(address, None, first, &[]);
        }
        for (domain, rules) in hosts {
            self.http_server(address, *domain, rules.first().unwrap_or(first), rules);
        }
    }

    /// Without a domain the server takes every unknown host. `certified` lends its certificate.
    fn http_server(&mut self, address: SocketAddr, domain: Option<&Domain>, certified: &Listener, rules: &[&Listener]) {
        let upstreams: Vec<_> = rules.iter().map(|rule| self.upstream(rule)).collect();
        self.block("server", |out| {
            let ssl = if certified.settings.tls.is_some() { " ssl" } else { "" };
            out.line(match domain.map(Domain::as_str) {
                Some(domain) => format!("listen {address}{ssl};\nserver_name \"{domain}\";"),
                None => format!("listen {address}{ssl} default_server;"),
            });
            if let Some(tls) = &certified.settings.tls {
                let file = out.certificate(&tls.identity);
                out.line(format!("ssl_certificate {file};\nssl_certificate_key {file};"));
                out.line(TLS_DEFAULTS);
            }
            if let Some(ca) = rules.iter().find_map(|rule| client_ca(rule)) {
                let file = out.certificate(ca);
                out.line(format!("ssl_client_certificate {file};\nssl_verify_client optional;"));
            }
            for (rule, upstream) in rules.iter().zip(upstreams) {
                let head = format!("location \"{}\"", rule.place.path());
                out.block(head, |out| out.http_rule(rule, upstream));
            }
            if rules.iter().all(|rule| rule.place.path() != "/") {
                out.line("location / { return 404; }");
            }
        });
    }

    fn http_rule(&mut self, rule: &Listener, upstream: Option<String>) {
        let place = &rule.place;
        if client_ca(rule).is_some() {
            self.line("if ($ssl_client_verify != SUCCESS) { return 403; }");
            if place.domain.is_some() {
                // Without SNI, the client was checked against the default server's CA.
                self.line(r#"if ($ssl_server_name = "") { return 421; }"#);
            }
        }
        self.access_rules(rule);
        let Some(upstream) = upstream else {
            let is_bare_port = place.domain.is_none() && place.url.is_none();
            return self.line(if is_bare_port { "return 404;" } else { "return 503;" });
        };
        self.line(format!("proxy_pass http://{upstream};"));
        for timer in ["keepalive", "client_body", "send", "proxy_read", "proxy_send"] {
            self.line(format!("{timer}_timeout {}s;", rule.settings.idle_seconds));
        }
    }

    fn certificate(&mut self, pem: &Pem) -> String {
        let name = pem.file_name();
        let path = format!("{TLS_DIR}/{name}");
        self.certificates.insert(name, pem.clone());
        path
    }

    /// Comes last, and returns the digest of all that is above it.
    fn probe_server(&mut self, nginx: &Installation) -> String {
        let digest = hex::encode(Sha256::digest(&self.text));
        self.block("server", |out| {
            out.line(format!("listen unix:{PROBE_SOCKET};\nkeepalive_requests 2;"));
            if nginx.has_keepalive_min_timeout {
                out.line("keepalive_min_timeout 0;");
            }
            out.line(format!(r#"return 200 "serving {digest} $pid\n";"#));
        });
        digest
    }
}

fn client_ca(rule: &Listener) -> Option<&Pem> {
    rule.settings.tls.as_ref()?.client_ca.as_ref()
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
