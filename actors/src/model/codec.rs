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
        // 0.1.0 wrote records of any size, and they must still be read.
        bincode::serde::decode_from_slice(bytes, config::standard())?
    };
    *bytes = &bytes[used..];
    Ok(value)
}

/// One version of a stored state, and how to read it as today's.
pub(super) type Version<T> = (u8, fn(&[u8]) -> Result<T, DecodeError>);

/// Reads a snapshot, whose first byte is its version.
pub(super) fn decode_snapshot<T>(bytes: &[u8], versions: &[Version<T>]) -> Result<T, DecodeError> {
    let (&version, state) = bytes.split_first().unwrap_or((&0, &[]));
    let (_, read) = versions
        .iter()
        .find(|(known, _)| *known == version)
        .ok_or_else(|| DecodeError::Unknown { kind: "snapshot".into(), version })?;
    read(state)
}

/// Reads a state in the form `Stored`. Its checksum has passed, so no size limit applies.
pub(super) fn stored_as<Stored: DeserializeOwned + Into<T>, T>(state: &[u8]) -> Result<T, DecodeError> {
    let (stored, _) = bincode::serde::decode_from_slice::<Stored, _>(state, config::standard())?;
    Ok(stored.into())
}

/// Declares an event enum. Each variant is `Class "kind" version Name { fields }`.
///
/// An `earlier` block after it reads the versions that are no longer written. Each of its lines is
/// `"kind" version { fields } => today's event,`. The tests below have an example.
macro_rules! events {
    (
        $(#[$doc:meta])*
        $name:ident {
            $(
                $(#[$variant_doc:meta])*
                $class:ident $kind:literal $version:literal $variant:ident { $($field:ident: $type:ty),* $(,)? }
            )*
        }
        $(earlier {
            $($old_kind:literal $old_version:literal { $($old_field:ident: $old_type:ty),* $(,)? } => $converted:expr,)*
        })?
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
                    $($(($old_kind, $old_version) => {
                        $(let $old_field: $old_type = $crate::model::codec::decode(bytes)?;)*
                        Ok($converted)
                    })*)?
                    _ => Err($crate::model::DecodeError::Unknown { kind: kind.to_owned(), version }),
                }
            }
        }
    };
}
pub(super) use events;

#[cfg(test)]
#[allow(unreachable_pub, reason = "the macro declares a public enum")]
mod tests {
    use super::*;
    use crate::model::{ObjectRef, Seen, Stream, World};

    events! {
        /// What a later release might make of one of today's events.
        Later {
            Observed "claim-withdrawn" 2 Withdrawn { claims: Vec<ObjectRef>, by: Option<String> }
        }
        earlier {
            "claim-withdrawn" 1 { claim: ObjectRef, seen: Seen } => {
                Self::Withdrawn { claims: vec![claim], by: seen.manager.as_deref().map(str::to_owned) }
            },
        }
    }

    #[test]
    fn a_released_event_of_version_1_is_read_through_its_conversion() {
        let mut samples = include_str!("../../tests/model/stored/events.txt").lines();
        let stored = hex::decode(samples.find_map(|line| line.strip_prefix("claim-withdrawn 1 ")).unwrap()).unwrap();
        let fields = &mut &stored[..];
        let _: (Stream, u64) = decode(fields).unwrap();
        let converted = Later::decode("claim-withdrawn", 1, fields).unwrap();
        let claims = vec![ObjectRef::new("service", "default", "app")];
        assert_eq!(converted, Later::Withdrawn { claims, by: Some("kubectl".into()) });

        let (mut written, (kind, version, _)) = (Vec::new(), converted.describe());
        converted.encode(&mut written);
        assert_eq!(Later::KINDS, [(kind, 2)]);
        assert_eq!(Later::decode(kind, version, &mut &written[..]).unwrap(), converted);
        assert!(matches!(Later::decode(kind, 3, &mut &written[..]), Err(DecodeError::Unknown { version: 3, .. })));
    }

    #[test]
    fn a_snapshot_of_version_1_is_read_through_its_conversion() {
        #[derive(Debug, PartialEq, serde::Deserialize)]
        struct LaterState(String);

        impl From<World> for LaterState {
            fn from(world: World) -> Self {
                Self(world.cluster)
            }
        }

        let versions: [Version<LaterState>; 2] = [(1, stored_as::<World, _>), (2, stored_as::<LaterState, _>)];
        let old = World { cluster: "old".into(), ..World::default() }.to_snapshot();
        assert_eq!(decode_snapshot(&old, &versions).unwrap(), LaterState("old".into()));
        assert_eq!(decode_snapshot(b"\x02\x03new", &versions).unwrap(), LaterState("new".into()));
        assert!(matches!(decode_snapshot(&[3], &versions), Err(DecodeError::Unknown { version: 3, .. })));
    }

    #[test]
    fn a_list_of_many_short_values_is_read_back() {
        let (list, mut bytes) = (vec![0_u64; MAX_RECORD_BYTES / 8 + 1], Vec::new());
        encode(&list, &mut bytes);
        assert!(decode::<Vec<u64>>(&mut &bytes[..]).unwrap() == list);
    }
}
