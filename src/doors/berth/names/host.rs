//! Which name a claim gets. Tenants do not choose it, since external-dns merges the addresses of equal names.

use berth_actors::model::ObjectRef;
use sha2::{Digest, Sha256};

use super::object::unavailable;
use crate::api::BalancerPoolSpec;
use crate::cluster::{PORT_CLAIMS, shortened};
use crate::doors::berth::generated::{generated_claim, generated_for};
use crate::reconcile::objects::Reader;

const MAX_LABEL_BYTES: usize = 63;

/// `None` if the pool gives no names, or cannot.
pub fn host_for(reader: &Reader, pool: &BalancerPoolSpec, claim: &ObjectRef) -> Option<String> {
    let domain = pool.dns.as_ref()?.checked_domain().ok()?;
    let is_written = claim.kind() == PORT_CLAIMS.id;
    let is_taken = || reader.claims().get(&generated_claim(claim)).is_some_and(|other| generated_for(other).is_none());
    if unavailable(reader).is_some() || !is_written && is_taken() {
        return None;
    }
    Some(format!("{}.{domain}", first_labels(claim)))
}

/// `CLAIM.NAMESPACE`, which also names its `DNSEndpoint`.
pub(super) fn first_labels(claim: &ObjectRef) -> String {
    let object = if claim.kind() == PORT_CLAIMS.id { claim.clone() } else { generated_claim(claim) };
    format!("{}.{}", label(object.name()), claim.namespace())
}

/// With a dot in it, a name could pass for that of another namespace under a longer domain.
fn label(name: &str) -> String {
    let mut label = name.replace('.', "-");
    if label != name {
        label = format!("{label}-{}", hex::encode(&Sha256::digest(name)[..5]));
    }
    shortened(label, MAX_LABEL_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_makes_one_label_of_its_own() {
        let long = "a".repeat(200);
        let names = ["a-b", "a.b", &long, &format!("{long}b"), &format!("{long}.b")];
        let labels: std::collections::BTreeSet<_> = names.map(label).into();
        assert_eq!((labels.len(), label("a-b").as_str()), (names.len(), "a-b"));
        assert!(labels.iter().all(|label| label.len() <= MAX_LABEL_BYTES && !label.contains('.')));
    }
}
