//! A [`World`] as bytes. The first byte is the version, which rises with any change to a stored field.
//!
//! The rest is compressed. It has the state without backends, and then each set of backends by itself. So a reader
//! can share or drop one set before it reads the next.

use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::{DecodeError, Sharing, World, codec, format1};

const VERSION: u8 = 2;

impl World {
    pub fn to_snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        let mut out = BufWriter::new(DeflateEncoder::new(&mut bytes, Compression::fast()));
        codec::encode(self, &mut out);
        for (_, backends) in self.balancers.values().flat_map(|balancer| balancer.all_backends()) {
            codec::encode(&(&backends.wanted, &backends.leaving), &mut out);
        }
        drop(out);
        bytes
    }

    pub fn from_snapshot(bytes: &[u8], sharing: &mut Sharing) -> Result<Self, DecodeError> {
        let (&version, state) = bytes.split_first().unwrap_or((&0, &[]));
        let mut world = match version {
            1 => format1::world(state)?,
            VERSION => Self::decode(state, sharing)?,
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

    fn decode(compressed: &[u8], sharing: &mut Sharing) -> Result<Self, DecodeError> {
        let mut bytes = BufReader::new(DeflateDecoder::new(compressed));
        let mut world: Self = codec::decode_state(&mut bytes)?;
        for balancer in world.balancers.values_mut().map(Arc::make_mut) {
            let places: Vec<_> = balancer.all_backends().map(|(listener, _)| listener.cloned()).collect();
            for listener in places {
                let (wanted, leaving) = codec::decode_state(&mut bytes)?;
                sharing.fill(balancer, listener.as_ref(), wanted, leaving);
            }
        }
        Ok(world)
    }
}
