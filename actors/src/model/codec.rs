//! How events become bytes. A record names its event by kind and version, never by position in an
//! enum. To change a stored event, add a kind or a version and convert the old one when reading.

use berth_store::MAX_RECORD_BYTES;
use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// An input from the cluster, the clock or another actor.
    Observed,
    /// An input from a driver.
    Outcome,
    /// What the rules made of the input before it.
    Decided,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is a {kind:?} of version {version}, which this Berth does not know; use a newer Berth")]
    Unknown { kind: String, version: u8 },
    #[error("its fields cannot be decoded: {0}")]
    Fields(#[from] bincode::error::DecodeError),
}

pub(super) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    // The model's types are plain, and writing to memory cannot fail.
    let _ = bincode::serde::encode_into_std_write(value, out, config::standard());
}

/// Decodes a value from the start of `bytes`, and moves past it.
pub(super) fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<MAX_RECORD_BYTES>())?;
    *bytes = &bytes[used..];
    Ok(value)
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
