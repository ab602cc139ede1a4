//! Opens the door of each API that is served.

use std::sync::Arc;

use super::apis::Api;
use super::args::Args;
use crate::doors::{FrontDoor, berth, clb_ingress, gateway, lbcf};
use crate::drivers::tencent;

pub struct Doors {
    pub all: Vec<Arc<dyn FrontDoor>>,
    pub for_drivers: DriverLookups,
}

/// What drivers may look up in the doors' objects and flags. None of it leads to a door.
#[derive(Default)]
pub struct DriverLookups {
    /// One for each of LBCF's API groups.
    pub lbcf: Vec<lbcf::Lookups>,
    pub clb_keys: Option<clb_ingress::Keys>,
}

impl Doors {
    pub fn open(apis: &[Api], args: &Args) -> Self {
        let mut doors = Self { all: Vec::new(), for_drivers: DriverLookups::default() };
        for api in apis {
            let door: Arc<dyn FrontDoor> = match api {
                Api::Pools => Arc::new(berth::Pools::default()),
                Api::ClbIngress => {
                    doors.for_drivers.clb_keys = Some(clb_ingress::Keys::new(&args.clb));
                    Arc::new(clb_ingress::ClbIngresses::new(&args.clb, tencent::find_by_name))
                }
                Api::Lbcf => doors.open_lbcf(&lbcf::NEW, args),
                Api::LbcfOld => doors.open_lbcf(&lbcf::OLD, args),
                Api::Gateway => Arc::new(gateway::Gateways),
            };
            doors.all.push(door);
        }
        doors
    }

    fn open_lbcf(&mut self, group: &'static lbcf::ApiGroup, args: &Args) -> Arc<dyn FrontDoor> {
        let door = lbcf::LbcfDoor::new(group, &args.lbcf);
        self.for_drivers.lbcf.push(door.lookups());
        Arc::new(door)
    }
}
