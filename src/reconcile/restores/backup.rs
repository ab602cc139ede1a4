//! A balancer's copy as an annotation, since most tools restore no status.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_actors::model::balancer::BalancerCopy;
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use serde_json::{Value, json};

use super::origin::Origin;
use crate::api::{BACKUP_ANNOTATION, BalancerStatus, ORIGIN_ANNOTATION, lenient};
use crate::cluster::Meta;

/// An object's annotations may have 256 KiB in all.
const MAX_PACKED_BYTES: usize = 224 << 10;
const MAX_UNPACKED_BYTES: usize = 4 << 20;
const LEVEL: u8 = 1;

/// For a merge patch. A copy that is too large is left out, so that no older one passes for it.
pub fn backup_annotations(origin: &Origin, copy: &BalancerCopy) -> Value {
    let text = json!(BalancerStatus::new(copy)).to_string();
    let packed = BASE64_STANDARD.encode(compress_to_vec(text.as_bytes(), LEVEL));
    let packed = (packed.len() <= MAX_PACKED_BYTES).then_some(packed);
    json!({ORIGIN_ANNOTATION: origin.to_annotation(), BACKUP_ANNOTATION: packed})
}

/// `None` if the object has no such annotation.
pub fn copy_in(meta: &Meta) -> Option<Result<BalancerCopy, String>> {
    meta.annotation(BACKUP_ANNOTATION).map(|packed| {
        let unpacked = || {
            let bytes = decompress_to_vec_with_limit(&BASE64_STANDARD.decode(packed).ok()?, MAX_UNPACKED_BYTES).ok()?;
            serde_json::from_slice::<Value>(&bytes).ok()
        };
        lenient::<BalancerStatus>(unpacked().ok_or_else(|| format!("{BACKUP_ANNOTATION} is damaged"))?)?.copy()
    })
}
