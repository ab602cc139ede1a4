//! Shares out the worker's connections, so that a flooded port leaves room for the other ports and
//! for the driver's probe.

use super::upstream::IDLE_BACKEND_CONNECTIONS;
use super::writer::Writer;
use crate::edge::nginx::data_dir::REFUSAL_LOG;
use crate::edge::nginx::state::State;

/// For probes, the resolver, the master's channel and open files.
const SPARE_SLOTS: u64 = 128;
/// What a count takes in its zone, at most.
const BYTES_PER_COUNT: u64 = 256;

const KEYS: &str = "map $protocol $tcp_port { TCP $server_addr:$server_port; }
map $limit_conn_status $is_refused { REJECTED 1; }";

#[derive(Clone, Copy, Debug, Hash)]
pub struct Capacity {
    /// nginx's `worker_connections`, which counts sockets of every kind.
    pub slots: u64,
    /// Clients' connections. Each takes two slots.
    pub connections: u64,
}

impl Capacity {
    pub fn of(state: &State, max_connections: u32, max_files: u64) -> Self {
        let rules = state.listeners.iter().filter(|listener| listener.place.protocol.has_rules()).count() as u64;
        let own_slots = SPARE_SLOTS + state.nginx_listeners().count() as u64 + rules * (1 + IDLE_BACKEND_CONNECTIONS);
        // With less than a sixteenth of its slots free, nginx closes idle connections of any port.
        let usable_slots = max_files - max_files / 16;
        let affordable = usable_slots.saturating_sub(own_slots) / 2;
        let connections = affordable.min(max_connections.into()).max(8);
        let used_slots = own_slots + 2 * connections;
        Self { slots: used_slots + used_slots / 15, connections }
    }

    /// Zones with new names start at zero. Counts that a killed worker left behind would else stay for good.
    pub fn write_limits(self, out: &mut Writer, zone_suffix: u32) {
        let all = self.connections;
        out.line(KEYS);
        for (zone, key, limit) in [("tcp_port", "$tcp_port", all / 2), ("all", "all", all)] {
            let size = (64 << 10) + all * BYTES_PER_COUNT;
            out.line(format!("limit_conn_zone {key} zone={zone}_{zone_suffix}:{size};"));
            out.line(format!("limit_conn {zone}_{zone_suffix} {limit};"));
        }
        // A flood would fill the error log. Refusals go to a buffered log, which the driver counts.
        out.line("limit_conn_log_level info;");
        out.line(r#"log_format refusal "$protocol $server_addr $server_port";"#);
        out.line(format!("access_log {REFUSAL_LOG} refusal buffer=64k flush=1s if=$is_refused;"));
    }
}
