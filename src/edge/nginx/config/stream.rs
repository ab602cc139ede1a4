//! The servers of nginx's `stream` block.

use std::net::SocketAddr;

use super::http::inner_socket;
use super::upstream::{UpstreamWriter, write_access_rules};
use super::writer::Writer;
use crate::edge::nginx::state::Listener;

pub fn write_listener(out: &mut Writer, upstreams: &mut UpstreamWriter, listener: &Listener) {
    let Listener { place, settings, .. } = listener;
    let upstream = upstreams.write(out, listener);
    out.block("server", |out| {
        out.line(format!("listen {};\nproxy_half_close on;", place.address));
        write_access_rules(out, listener);
        let Some(upstream) = upstream else { return out.line(r#"return "";"#) };
        out.line(format!("proxy_pass {upstream};\nproxy_timeout {}s;", settings.idle_seconds));
        if settings.proxy_protocol {
            out.line("proxy_protocol on;");
        }
    });
}

/// Counts an HTTP port's connections, and hands them to `http`. That block's own limit would miss
/// connections that never finish a request.
pub fn write_http_entrance(out: &mut Writer, address: SocketAddr) {
    out.block("server", |out| out.line(format!("listen {address};\npass {};", inner_socket(address))));
}
