//! A [`World`] as bytes. The first byte is the version, which rises with any change to a stored field.

use std::sync::Arc;

use super::{DecodeError, World, codec, format1};

const VERSION: u8 = 2;

impl World {
    pub fn to_snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        codec::encode(self, &mut bytes);
        bytes
    }

    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (&version, state) = bytes.split_first().unwrap_or((&0, &[]));
        let mut world: Self = match version {
            1 => format1::world(state)?,
            VERSION => codec::decode_state(state)?,
            _ => return Err(DecodeError::Unknown { kind: "snapshot".into(), version }),
        };
        for pool in world.pools.values_mut() {
            Arc::make_mut(pool).rebuild_index();
        }
        for balancer in world.balancers.values_mut() {
            Arc::make_mut(balancer).rebuild_indexes();
        }
        Ok(world)
    }
}
