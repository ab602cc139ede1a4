//! How events become bytes. A record names its event by kind and version, never by position in an
//! enum. To change a stored event, raise its version and convert the old one when reading,
//! as `format1` does.

use std::io::{Read, Write};

use berth_store::MAX_RECORD_BYTES;
use bincode::config;
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MIN_COMPRESSED_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// An input from the cluster, the clock or another actor.
    Observed,
    /// An input from a driver.
    Outcome,
    /// What the rules made of the input before it.
    Decided,
    /// Something that Berth did or held back, for a cause that the rules do not see.
    Action,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is a {kind:?} of version {version}, which this Berth does not know; use a newer Berth")]
    Unknown { kind: String, version: u8 },
    #[error("its fields cannot be decoded: {0}")]
    Fields(#[from] bincode::error::DecodeError),
}

pub(super) fn encode(value: &impl Serialize, out: &mut impl Write) {
    // The model's types are plain, and writing to memory cannot fail.
    let _ = bincode::serde::encode_into_std_write(value, out, config::standard());
}

pub(super) fn encoded_len(value: &impl Serialize) -> usize {
    bincode::serde::encode_into_std_write(value, &mut std::io::sink(), config::standard()).unwrap_or(0)
}

/// Decodes a value from the start of `bytes`, and moves past it.
pub(super) fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    // The limit keeps a wrong length from becoming a huge allocation. It counts 8 for a number of one byte.
    const LIMIT: usize = 8 * MAX_RECORD_BYTES;
    let (value, used) = if bytes.len() <= MAX_RECORD_BYTES {
        bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<LIMIT>())?
    } else {
        // A log may hold records from before there was a limit.
        bincode::serde::decode_from_slice(bytes, config::standard())?
    };
    *bytes = &bytes[used..];
    Ok(value)
}

/// Decodes a state, or a part of one. Its checksum has passed, so no size limit applies.
pub(super) fn decode_state<T: DeserializeOwned>(mut bytes: impl Read) -> Result<T, DecodeError> {
    Ok(bincode::serde::decode_from_std_read(&mut bytes, config::standard())?)
}

/// Writes whether it compresses `plain`, and then the bytes. Starting a compressor costs more than a few bytes do.
pub(super) fn pack(plain: &[u8], out: &mut Vec<u8>) {
    let is_compressed = plain.len() >= MIN_COMPRESSED_BYTES;
    encode(&is_compressed, out);
    if is_compressed {
        // Memory takes every write.
        let _ = DeflateEncoder::new(out, Compression::default()).write_all(plain);
    } else {
        out.extend(plain);
    }
}

/// It stops at the size of the largest record.
pub(super) fn unpack(mut bytes: &[u8]) -> Result<Vec<u8>, DecodeError> {
    if !decode::<bool>(&mut bytes)? {
        return Ok(bytes.to_vec());
    }
    let mut plain = Vec::new();
    let read = DeflateDecoder::new(bytes).take(MAX_RECORD_BYTES as u64).read_to_end(&mut plain);
    read.map_err(|inner| bincode::error::DecodeError::Io { inner, additional: 0 })?;
    Ok(plain)
}

/// Declares an event enum. Each variant is `Class "kind" version Name { fields }`.
macro_rules! events {
    (
        $(#[$doc:meta])*
        $name:ident {
            $(
                $(#[$variant_doc:meta])*
                $class:ident $kind:literal $version:literal $variant:ident { $($field:ident: $type:ty),* $(,)? }
            )*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant { $($field: $type),* },)*
        }

        impl $name {
            /// Every kind, with its version.
            pub const KINDS: &[(&str, u8)] = &[$(($kind, $version)),*];

            /// The event's kind, version and class.
            pub fn describe(&self) -> (&'static str, u8, $crate::model::Class) {
                match self {
                    $(Self::$variant { .. } => ($kind, $version, $crate::model::Class::$class),)*
                }
            }

            pub(in $crate::model) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field),* } => { $($crate::model::codec::encode($field, out);)* })*
                }
            }

            pub(in $crate::model) fn decode(
                kind: &str,
                version: u8,
                bytes: &mut &[u8],
            ) -> Result<Self, $crate::model::DecodeError> {
                match (kind, version) {
                    $(($kind, $version) => Ok(Self::$variant { $($field: $crate::model::codec::decode(bytes)?),* }),)*
                    _ => Err($crate::model::DecodeError::Unknown { kind: kind.to_owned(), version }),
                }
            }
        }
    };
}
pub(super) use events;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_many_short_values_is_read_back() {
        let list = vec![0_u64; MAX_RECORD_BYTES / 8 + 1];
        let mut bytes = Vec::new();
        encode(&list, &mut bytes);
        assert!(decode::<Vec<u64>>(&mut &bytes[..]).unwrap() == list);
    }
}
