//! The cached objects of clb-controller's kinds.

use super::api::{self, APP_NODES, APP_SERVICES, CLOUD_LISTENERS, INGRESSES};
use crate::cluster::{Part, Table};

pub static TABLES: Part<Tables> = Part::new(&INGRESSES, Tables::default);

/// This door's part of the cache.
pub struct Tables {
    pub ingresses: Table<api::Ingress>,
    pub app_services: Table<api::AppService>,
    pub app_nodes: Table<api::AppNode>,
    pub listeners: Table<api::CloudListener>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            ingresses: Table::new(&INGRESSES),
            app_services: Table::new(&APP_SERVICES),
            app_nodes: Table::new(&APP_NODES).indexed_by_label(),
            listeners: Table::new(&CLOUD_LISTENERS),
        }
    }
}
