//! The servers of nginx's `http` block.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::upstream::{CONNECT_TIMEOUT, UpstreamWriter, write_access_rules};
use super::writer::Writer;
use crate::edge::nginx::data_dir::TLS_DIR;
use crate::edge::nginx::installation::Installation;
use crate::edge::nginx::place::Domain;
use crate::edge::nginx::resolver::wire::NOWHERE;
use crate::edge::nginx::state::Listener;
use crate::edge::nginx::tls::Pem;

/// Nothing is buffered on disk, so workers need no access to the data directory. Many backends
/// read `_` in a header's name as `-`, so clients may not send the forwarding headers spelled that way.
const DEFAULTS: &str = r#"access_log off;
server_tokens off;
absolute_redirect off;
underscores_in_headers on;
server_names_hash_bucket_size 512;
server_names_hash_max_size 8192;
client_max_body_size 0;
proxy_request_buffering off;
proxy_buffering off;
proxy_buffer_size 16k;
proxy_buffers 4 16k;
proxy_http_version 1.1;
proxy_redirect off;
proxy_headers_hash_bucket_size 128;
map $http_upgrade $upstream_connection { default upgrade; "" ""; }
proxy_set_header Host $http_host;
proxy_set_header Upgrade $http_upgrade;
proxy_set_header Connection $upstream_connection;
proxy_set_header X-Forwarded-For $remote_addr;
proxy_set_header X_Forwarded_For "";
proxy_set_header X_Forwarded-For "";
proxy_set_header X-Forwarded_For "";
proxy_set_header X-Forwarded-Proto $scheme;
proxy_set_header X_Forwarded_Proto "";
proxy_set_header X_Forwarded-Proto "";
proxy_set_header X-Forwarded_Proto "";"#;

/// Sessions are not resumed, since some versions resume one host's session for another.
const TLS_DEFAULTS: &str = "ssl_protocols TLSv1.2 TLSv1.3;
ssl_session_cache off;
ssl_session_tickets off;
ssl_verify_depth 4;";

/// The rules of one HTTP or HTTPS port, by host.
pub type Hosts<'a> = BTreeMap<Option<&'a Domain>, Vec<&'a Listener>>;

pub struct HttpWriter<'a, 'b> {
    pub nginx: &'a Installation,
    pub upstreams: &'a mut UpstreamWriter<'b>,
    /// The files that the text refers to, by name.
    pub certificates: &'a mut BTreeMap<String, Pem>,
}

/// The name by which `stream` passes a port's connections on. No traffic goes through the socket.
pub fn inner_socket(address: SocketAddr) -> String {
    format!("unix:http-{}-{}.sock", address.ip(), address.port())
}

impl HttpWriter<'_, '_> {
    pub fn write_defaults(&self, out: &mut Writer) {
        out.line(DEFAULTS);
        out.line(CONNECT_TIMEOUT);
        for module in &self.nginx.temp_path_modules {
            out.line(format!("{module}_temp_path temp;"));
        }
        // Left alone, a reload closes a busy connection just as its next request is sent.
        out.line(if self.nginx.is_recent { "keepalive_min_timeout 1s;" } else { "keepalive_requests 1;" });
    }

    pub fn write_port(&mut self, out: &mut Writer, address: SocketAddr, hosts: &Hosts) {
        let Some(first) = hosts.values().flatten().next() else { return };
        let socket = if self.nginx.is_recent { inner_socket(address) } else { address.to_string() };
        if !hosts.contains_key(&None) {
            self.write_host(out, &socket, None, first, &[]);
        }
        for (domain, rules) in hosts {
            self.write_host(out, &socket, *domain, rules.first().unwrap_or(first), rules);
        }
    }

    /// Without a domain the server takes every unknown host. `certified` lends its certificate.
    fn write_host(
        &mut self,
        out: &mut Writer,
        socket: &str,
        domain: Option<&Domain>,
        certified: &Listener,
        rules: &[&Listener],
    ) {
        let upstreams: Vec<_> = rules.iter().map(|rule| self.upstreams.write(out, rule)).collect();
        out.block("server", |out| {
            let ssl = if certified.settings.tls.is_some() { " ssl" } else { "" };
            out.line(match domain.map(Domain::as_str) {
                Some(domain) => format!("listen {socket}{ssl};\nserver_name \"{domain}\";"),
                None => format!("listen {socket}{ssl} default_server;"),
            });
            if let Some(tls) = &certified.settings.tls {
                let file = self.certificate(&tls.identity);
                out.line(format!("ssl_certificate {file};\nssl_certificate_key {file};"));
                out.line(TLS_DEFAULTS);
            }
            if let Some(ca) = rules.iter().find_map(|rule| client_ca(rule)) {
                let file = self.certificate(ca);
                out.line(format!("ssl_client_certificate {file};\nssl_verify_client optional;"));
            }
            for (rule, upstream) in rules.iter().zip(upstreams) {
                out.block(format!("location \"{}\"", rule.place.path()), |out| write_rule(out, rule, upstream));
            }
            if rules.iter().all(|rule| rule.place.path() != "/") {
                out.line("location / { return 404; }");
            }
            write_failure_page(out, "@rule_failed", 503);
            if rules.iter().any(|rule| rule.place.is_bare_port()) {
                write_failure_page(out, "@port_failed", 404);
            }
        });
    }

    fn certificate(&mut self, pem: &Pem) -> String {
        let name = pem.file_name();
        let path = format!("{TLS_DIR}/{name}");
        self.certificates.insert(name, pem.clone());
        path
    }
}

fn write_rule(out: &mut Writer, rule: &Listener, upstream: Option<String>) {
    let place = &rule.place;
    if client_ca(rule).is_some() {
        out.line("if ($ssl_client_verify != SUCCESS) { return 403; }");
        if place.domain.is_some() {
            // Without SNI, the client was checked against the default server's CA.
            out.line(r#"if ($ssl_server_name = "") { return 421; }"#);
        }
    }
    write_access_rules(out, rule);
    let Some(upstream) = upstream else {
        return out.line(if place.is_bare_port() { "return 404;" } else { "return 503;" });
    };
    out.line(format!("proxy_pass http://{upstream};"));
    out.line(format!("error_page 502 = {};", if place.is_bare_port() { "@port_failed" } else { "@rule_failed" }));
    for timer in ["keepalive", "client_body", "send", "proxy_read", "proxy_send"] {
        out.line(format!("{timer}_timeout {}s;", rule.settings.idle_seconds));
    }
}

/// nginx says 502 both when a backend fails and when there is none to try. This tells them apart.
fn write_failure_page(out: &mut Writer, name: &str, status_without_backends: u16) {
    out.block(format!("location {name}"), |out| {
        out.line(format!(r#"if ($upstream_addr = "{NOWHERE}") {{ return {status_without_backends}; }}"#));
        // In place of an address, nginx gives the name of an upstream whose backends are all set aside.
        out.line(r#"if ($upstream_addr ~ "^u") { return 503; }"#);
        out.line("return 502;");
    });
}

fn client_ca(rule: &Listener) -> Option<&Pem> {
    rule.settings.tls.as_ref()?.client_ca.as_ref()
}
