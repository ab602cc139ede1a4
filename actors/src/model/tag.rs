//! What records are looked up by. An object's tag is its [`ObjectRef`](super::ObjectRef).

/// On each record that closes a port's tenure.
pub const TENURE: &str = "tenure";

/// On each record of a problem's beginning, change or end.
pub const PROBLEM: &str = "problem";

/// On failovers, crashes and recoveries, which are part of every object's story.
pub const INTERRUPTION: &str = "interruption";

pub fn pool(name: &str) -> String {
    format!("pool:{name}")
}

pub fn balancer(name: &str) -> String {
    format!("balancer:{name}")
}

pub fn port(port: u16) -> String {
    format!("port:{port}")
}

/// On the tenures of one public address and port.
pub fn endpoint(address: &str, port: u16) -> String {
    format!("endpoint:{address}:{port}")
}
