//! The one network of a cluster: a bridge in the control plane's machine, with a cable to each other machine.

use std::fmt::Display;

use anyhow::Result;

use super::addresses::{CONTROL_HOST, Host, Range};
use super::machine::Machine;

const BRIDGE: &str = "lan";

/// A new network inherits these from the host, or has them at values that slow a start down.
const SETTINGS: [(&str, &str); 10] = [
    ("ipv4/ip_forward", "0"),
    ("ipv4/conf/all/rp_filter", "0"),
    ("ipv4/conf/default/rp_filter", "0"),
    ("ipv4/conf/all/send_redirects", "0"),
    ("ipv4/conf/default/send_redirects", "0"),
    ("ipv6/conf/all/disable_ipv6", "0"),
    ("ipv6/conf/default/disable_ipv6", "0"),
    ("ipv6/conf/all/forwarding", "0"),
    ("ipv6/conf/all/accept_dad", "0"),
    ("ipv6/conf/default/accept_dad", "0"),
];

pub(super) async fn create(control: &Machine) -> Result<()> {
    control.network.set(&SETTINGS)?;
    let bridge = format!("link add {BRIDGE} address {} type bridge mcast_snooping 0", hardware_address(CONTROL_HOST));
    control.ip(&[bridge]).await?;
    configure(control, BRIDGE, CONTROL_HOST).await
}

/// Gives `machine` a device `eth0` on the LAN. The cable's other end has the machine's name.
pub(super) async fn join(control: &Machine, machine: &Machine, host: Host) -> Result<()> {
    machine.network.set(&SETTINGS)?;
    let (cable, network) = (&machine.name, machine.network.path());
    let lines = [
        format!("link add {cable} type veth peer name eth0 address {} netns {network}", hardware_address(host)),
        format!("link set {cable} master {BRIDGE} up"),
    ];
    control.ip(&lines).await?;
    configure(machine, "eth0", host).await
}

/// A machine that is cut off still has its link, and its packets go nowhere.
pub(super) async fn set_connected(control: &Machine, cable: &str, is_connected: bool) -> Result<()> {
    let master = if is_connected { format!("master {BRIDGE}") } else { "nomaster".to_owned() };
    control.ip(&[format!("link set {cable} {master}")]).await
}

pub(super) async fn remove_cable(control: &Machine, cable: &str) -> Result<()> {
    control.ip(&[format!("link delete {cable}")]).await
}

/// The lines for `ip` that send a range through a host.
pub(super) fn routes(range: &Range<impl Display>, via: Host) -> [String; 2] {
    [format!("route replace {} via {}", range.v4, via.v4()), format!("route replace {} via {}", range.v6, via.v6())]
}

async fn configure(machine: &Machine, device: &str, host: Host) -> Result<()> {
    let lines = [
        "link set lo up".to_owned(),
        format!("address add {}/24 dev {device}", host.v4()),
        format!("address add {}/64 dev {device} nodad", host.v6()),
        format!("link set {device} up"),
    ];
    machine.ip(&lines).await
}

/// It is fixed, so that the neighbours of a restarted node have nothing to relearn.
fn hardware_address(host: Host) -> String {
    format!("02:00:00:00:00:{:02x}", host.0)
}
