//! Finds where a pod or a Service's node port can be reached.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::json::nullable;

#[derive(Deserialize)]
pub struct PodBackend {
    pod: Value,
    port: PortSelector,
    /// Given if it is not the first.
    ip: Option<IpAddr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceBackend {
    service: Value,
    port: PortSelector,
    #[serde(default, deserialize_with = "nullable")]
    node_addresses: Vec<NodeAddress>,
    /// Given if it is not the first.
    ip: Option<IpAddr>,
}

#[derive(Deserialize)]
struct NodeAddress {
    r#type: String,
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PortSelector {
    port: Option<u16>,
    /// Another name for `port`.
    port_number: Option<u16>,
    protocol: Option<String>,
}

impl PodBackend {
    pub fn socket(&self) -> Result<SocketAddr> {
        let ip = self.ip.or_else(|| self.pod["status"]["podIP"].as_str()?.parse().ok());
        Ok(SocketAddr::new(ip.context("the pod has no IP")?, self.port.number()?))
    }
}

impl ServiceBackend {
    pub fn socket(&self) -> Result<SocketAddr> {
        let node_port = self.node_port()?;
        let ip = self.ip.or_else(|| self.internal_ip()).context("the node has no InternalIP")?;
        Ok(SocketAddr::new(ip, node_port))
    }

    fn node_port(&self) -> Result<u16> {
        let number = self.port.number()?;
        let protocol = protocol_or_tcp(self.port.protocol.as_deref());
        let mut ports = self.service["spec"]["ports"].as_array().into_iter().flatten();
        let port = ports.find(|port| port["port"] == number && protocol_or_tcp(port["protocol"].as_str()) == protocol);
        match port.and_then(|port| u16::try_from(port["nodePort"].as_u64()?).ok()) {
            None | Some(0) => bail!("the Service has no node port for {protocol:.8} {number}"),
            Some(node_port) => Ok(node_port),
        }
    }

    fn internal_ip(&self) -> Option<IpAddr> {
        let mut internal = self.node_addresses.iter().filter(|address| address.r#type == "InternalIP");
        internal.find_map(|address| address.address.parse().ok())
    }
}

impl PortSelector {
    fn number(&self) -> Result<u16> {
        let mut numbers = self.port.into_iter().chain(self.port_number);
        numbers.find(|&number| number != 0).context("the backend has no port")
    }
}

fn protocol_or_tcp(protocol: Option<&str>) -> String {
    protocol.filter(|name| !name.is_empty()).unwrap_or("TCP").to_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::hooks::server::Request;

    fn socket(request: Value) -> String {
        let request: Request = serde_json::from_value(request).unwrap();
        request.backend_socket().map_or_else(|error| error.to_string(), |found| found.to_string())
    }

    #[test]
    fn a_pod_is_reached_at_its_ip() {
        let pod = |ip: Value, port: Value| {
            let backend = json!({"pod": {"status": {"podIP": ip}}, "port": port});
            socket(json!({"podBackend": backend, "serviceBackend": null}))
        };
        assert_eq!(pod(json!("10.0.0.1"), json!({"port": 80, "portNumber": 81})), "10.0.0.1:80");
        assert_eq!(pod(json!("fd00::1"), json!({"port": 0, "portNumber": 81})), "[fd00::1]:81");
        assert_eq!(pod(Value::Null, json!({"port": 80})), "the pod has no IP");
    }

    #[test]
    fn a_dual_stack_pod_is_reached_at_the_address_that_berth_chose() {
        let backend = json!({"pod": {"status": {"podIP": "10.0.0.5"}}, "port": {"port": 80}, "ip": "fd00::5"});
        assert_eq!(socket(json!({"podBackend": backend})), "[fd00::5]:80");
    }

    #[test]
    fn a_service_is_reached_at_the_matching_node_port() {
        let service = |port: Value| {
            socket(json!({"serviceBackend": {
                "service": {"spec": {"ports": [
                    {"port": 53, "nodePort": 30001},
                    {"port": 53, "protocol": "UDP", "nodePort": 30002},
                    {"port": 80},
                ]}},
                "port": port,
                "nodeAddresses": [
                    {"type": "ExternalIP", "address": "203.0.113.1"},
                    {"type": "InternalIP", "address": "10.0.0.9"},
                ],
            }}))
        };
        assert_eq!(service(json!({"port": 53})), "10.0.0.9:30001");
        assert_eq!(service(json!({"port": 53, "protocol": "udp"})), "10.0.0.9:30002");
        assert_eq!(service(json!({"port": 80})), "the Service has no node port for TCP 80");
    }
}
