//! The cached objects of Gateway API.

use berth_actors::model::Protocol;

use super::api::{self, CLASSES, GATEWAYS, GRANTS, TCP_ROUTES, UDP_ROUTES};
use crate::cluster::{Part, Table};

pub static TABLES: Part<Tables> = Part::new(&GATEWAYS, Tables::default);

/// This door's part of the cache.
pub struct Tables {
    pub classes: Table<api::Class>,
    pub gateways: Table<api::Gateway>,
    pub tcp_routes: Table<api::Route>,
    pub udp_routes: Table<api::Route>,
    pub grants: Table<api::Grant>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            classes: Table::new(&CLASSES),
            gateways: Table::new(&GATEWAYS),
            tcp_routes: Table::new(&TCP_ROUTES),
            udp_routes: Table::new(&UDP_ROUTES),
            grants: Table::new(&GRANTS),
        }
    }
}

impl Tables {
    pub fn routes(&self, protocol: Protocol) -> &Table<api::Route> {
        if protocol == Protocol::Udp { &self.udp_routes } else { &self.tcp_routes }
    }
}
