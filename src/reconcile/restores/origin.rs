//! What Berth notes on the objects that have balancers. A restore gives each a new UID, and keeps its annotations.

use std::collections::BTreeSet;

use berth_actors::model::Name;
use serde::{Deserialize, Serialize};

use crate::api::ORIGIN_ANNOTATION;
use crate::cluster::Meta;

/// Which history this Berth keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Berth's mark at drivers. A rebuilt cluster keeps that of the one before, or it would not know its own.
    pub mark: String,
    /// The id in `store.json`.
    pub log: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    #[serde(flatten)]
    pub provenance: Provenance,
    /// Empty in the request that creates the object.
    pub uid: String,
    /// Those of a pool.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub balancers: BTreeSet<Name>,
}

impl Origin {
    pub fn new(provenance: &Provenance, uid: &str) -> Self {
        Self { provenance: provenance.clone(), uid: uid.to_owned(), balancers: BTreeSet::new() }
    }

    pub fn of(meta: &Meta) -> Option<Self> {
        serde_json::from_str(meta.annotation(ORIGIN_ANNOTATION)?).ok()
    }

    /// `None` unless the annotation was written for another object than this one.
    pub fn of_restored(meta: &Meta) -> Option<Self> {
        meta.annotation(ORIGIN_ANNOTATION).filter(|text| !text.contains(&*meta.uid))?;
        Self::of(meta).filter(|origin| !origin.uid.is_empty())
    }

    /// `None` unless the object was restored, and its past is in another log than this Berth's.
    pub fn of_other_log(meta: &Meta, own: &Provenance) -> Option<Self> {
        Self::of_restored(meta).filter(|origin| origin.provenance.log != own.log)
    }

    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
