//! A listener's backends and who may reach them, which `stream` and `http` write alike.

use std::collections::BTreeSet;

use super::writer::Writer;
use crate::edge::nginx::installation::Installation;
use crate::edge::nginx::resolver::wire::{MAX_BACKENDS, SERVICE};
use crate::edge::nginx::settings::Scheduler;
use crate::edge::nginx::state::Listener;
use crate::edge::nginx::upstreams::{upstream_name, weights};

/// The kernel keeps calling a silent backend for this long, even one that has since been removed, and
/// whose IP another pod has got.
pub const CONNECT_TIMEOUT: &str = "proxy_connect_timeout 2s;";
/// How many connections to its backends a rule keeps open between requests.
pub const IDLE_BACKEND_CONNECTIONS: u64 = 8;
/// A listener that outgrew the resolver returns to it only when so few backends are left that
/// nginx looks them up in an instant. Until then it has none.
const QUICKLY_RESOLVED: usize = 50;
const MAX_ZONE_MEBIBYTES: usize = 256;

/// Decides for each listener whether nginx asks the resolver for its backends, or finds them listed.
pub struct UpstreamWriter<'a> {
    nginx: &'a Installation,
    listed_before: &'a BTreeSet<String>,
    /// Only the pages in use take memory.
    zone_mebibytes: usize,
    pub resolved: BTreeSet<String>,
    pub listed: BTreeSet<String>,
}

impl<'a> UpstreamWriter<'a> {
    pub fn new(nginx: &'a Installation, listeners: usize, listed_before: &'a BTreeSet<String>) -> Self {
        let zone_mebibytes = (listeners + 1).min(MAX_ZONE_MEBIBYTES);
        Self { nginx, listed_before, zone_mebibytes, resolved: BTreeSet::new(), listed: BTreeSet::new() }
    }

    /// Writes the listener's upstream and returns its name, unless it would be an empty list.
    pub fn write(&mut self, out: &mut Writer, listener: &Listener) -> Option<String> {
        let name = upstream_name(listener);
        let weights = weights(listener);
        let most = if self.listed_before.contains(&name) { QUICKLY_RESOLVED } else { MAX_BACKENDS };
        let is_resolved = self.nginx.is_recent && weights.len() <= most;
        if is_resolved {
            self.resolved.insert(name.clone());
        } else if weights.is_empty() {
            return None;
        } else {
            self.listed.insert(name.clone());
        }
        let is_http = listener.place.protocol.has_rules();
        // One slow request counts as a failure too, and should not set a backend aside.
        let failures = format!("max_fails={} fail_timeout=10s", if is_http { 3 } else { 1 });
        out.block(format!("upstream {name}"), |out| {
            write_scheduler(out, listener);
            if is_resolved {
                let zone = if is_http { "http_backends" } else { "stream_backends" };
                out.line(format!("zone {zone} {}m;", self.zone_mebibytes));
                out.line(format!("server {name} service={SERVICE} resolve {failures};"));
            } else {
                for (address, weight) in weights {
                    out.line(format!("server {address} weight={weight} {failures};"));
                }
            }
            if is_http {
                // Shorter than any common server's own, or it could close one as a request is sent.
                out.line(format!("keepalive {IDLE_BACKEND_CONNECTIONS};\nkeepalive_timeout 1s;"));
            }
        });
        Some(name)
    }
}

fn write_scheduler(out: &mut Writer, listener: &Listener) {
    match listener.settings.scheduler {
        Scheduler::Wrr => {}
        Scheduler::LeastConn => out.line("least_conn;"),
        Scheduler::IpHash => out.line("hash $remote_addr consistent;"),
    }
}

pub fn write_access_rules(out: &mut Writer, listener: &Listener) {
    let ranges = &listener.settings.source_ranges;
    for range in ranges {
        out.line(format!("allow {}/{};", range.network, range.prefix_length));
    }
    if !ranges.is_empty() {
        out.line("deny all;");
    }
}
