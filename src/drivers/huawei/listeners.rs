//! An instance's listeners: listing them, and deleting those that the open-source controller leaves behind.

use berth_actors::model::ListenerKey;
use http::Method;
use serde::Deserialize;

use super::elb::Elb;
use crate::drivers::cloud_common::Result;
use crate::drivers::cloud_common::instance::protocol;
use crate::drivers::cloud_common::signing::escape;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listener {
    id: String,
    name: String,
    protocol: String,
    protocol_port: u16,
    port_ranges: Vec<Range>,
    /// Its backend group.
    default_pool_id: String,
}

#[derive(Deserialize)]
struct Range {
    start_port: u16,
    end_port: u16,
}

impl Listener {
    /// The ports that it takes.
    pub fn keys(&self) -> impl Iterator<Item = ListenerKey> {
        let ranges = self.port_ranges.iter().flat_map(|range| range.start_port..=range.end_port);
        let ports = ranges.chain([self.protocol_port]).filter(|port| *port != 0);
        ports.map(|port| ListenerKey::new(port, protocol(&self.protocol)))
    }

    /// The controller names its own `SERVICE_PROTOCOL_PORT`.
    fn is_controllers_on(&self, key: &ListenerKey) -> bool {
        self.keys().any(|own| own.socket() == key.socket())
            && self.name.ends_with(&format!("_{}_{}", self.protocol, key.port))
    }
}

impl Elb {
    pub(super) async fn list_listeners(&self, instance: &str) -> Result<Vec<Listener>> {
        self.list("ListListeners", "listeners", ["loadbalancer_id", instance]).await
    }

    pub(super) async fn delete_controllers_listener(&self, instance: &str, key: &ListenerKey) -> Result<()> {
        let listeners = self.list_listeners(instance).await?;
        let Some(listener) = listeners.iter().find(|listener| listener.is_controllers_on(key)) else { return Ok(()) };
        // The group goes first, since only the listener leads to it.
        if !listener.default_pool_id.is_empty() {
            let path = format!("elb/pools/{}/delete-cascade", escape(&listener.default_pool_id));
            self.write("DeletePoolCascade", Method::DELETE, &path, None).await?;
        }
        let path = format!("elb/listeners/{}", escape(&listener.id));
        self.write("DeleteListener", Method::DELETE, &path, None).await
    }
}
