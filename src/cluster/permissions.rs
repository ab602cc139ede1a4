//! What Berth's account must be allowed to do.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::resource::*;
use super::{ApiError, Kube, Write};

const ACCESS_REVIEWS: Resource =
    Resource::new("accessreview", "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
/// More would get a busy API server to refuse some.
const REVIEWS_AT_ONCE: usize = 4;

/// One line of a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub resource: &'static Resource,
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
    /// Whether it is needed only in Berth's own namespace.
    pub is_local: bool,
    /// Whether Berth starts without it.
    pub is_optional: bool,
    /// The only objects that it is needed for; empty for all.
    pub resource_names: &'static [&'static str],
}

pub const READ: &[&str] = &["get", "list", "watch"];

pub const fn allow(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { resource, subresource: "", verbs, is_local: false, is_optional: false, resource_names: &[] }
}

/// In Berth's own namespace only.
pub const fn allow_locally(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { is_local: true, ..allow(resource, verbs) }
}

pub const fn allow_optionally(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { is_optional: true, ..allow(resource, verbs) }
}

pub const fn allow_status(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { subresource: "status", ..allow(resource, verbs) }
}

/// What Berth needs whichever APIs it serves.
pub const BASIC_PERMISSIONS: &[Permission] = &[
    allow_locally(&LEASES, &["get", "create", "update"]),
    allow_locally(&SECRETS, &["list", "watch"]),
    allow(&PODS, READ),
    allow(&SERVICES, READ),
    allow(&NODES, &["list", "watch"]),
    allow(&NAMESPACES, READ),
    allow(&EVENTS, &["create"]),
    allow(&CRDS, &["get"]),
    allow_status(&PODS, &["patch"]),
];

impl Permission {
    /// What it is about, such as `pods/status` or `secrets in berth-system`.
    fn subject(&self, namespace: &str) -> String {
        let mut subject = self.resource.qualified();
        if !self.subresource.is_empty() {
            subject += &format!("/{}", self.subresource);
        }
        if self.is_local {
            subject += &format!(" in {namespace}");
        }
        subject
    }

    /// Whether this account may use all its verbs.
    pub async fn is_granted(&self, kube: &Kube, namespace: &str) -> Result<bool, ApiError> {
        let reviews: Vec<_> = self.verbs.iter().map(|verb| self.allows(kube, verb, namespace)).collect();
        Ok(try_join_all(reviews).await?.into_iter().all(|is_allowed| is_allowed))
    }

    async fn allows(&self, kube: &Kube, verb: &str, namespace: &str) -> Result<bool, ApiError> {
        let attributes = json!({
            "group": self.resource.group, "resource": self.resource.plural, "subresource": self.subresource,
            "name": self.resource_names.first(), "verb": verb, "namespace": if self.is_local { namespace } else { "" },
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let review: Value = kube.write(&Write::create(&ACCESS_REVIEWS, &ACCESS_REVIEWS.object("", ""), review)).await?;
        Ok(review["status"]["allowed"] == true)
    }
}

/// Fails with what this account lacks of `needed`. `namespace` is Berth's own.
pub async fn check(kube: &Kube, needed: &[Permission], namespace: &str) -> Result<()> {
    let needed = needed.iter().filter(|permission| !permission.is_optional);
    let uses: Vec<_> = needed.flat_map(|needed| needed.verbs.iter().map(move |verb| (needed, *verb))).collect();
    let mut missing = BTreeMap::<String, Vec<&str>>::new();
    for group in uses.chunks(REVIEWS_AT_ONCE) {
        let reviews: Vec<_> = group.iter().map(|(needed, verb)| needed.allows(kube, verb, namespace)).collect();
        let answers = try_join_all(reviews).await.with_context(|| kube.unreachable())?;
        for ((needed, verb), is_granted) in group.iter().zip(answers) {
            if !is_granted {
                missing.entry(needed.subject(namespace)).or_default().push(verb);
            }
        }
    }
    let missing: Vec<_> = missing.into_iter().map(|(what, verbs)| format!("{} {what}", verbs.join(", "))).collect();
    ensure!(
        missing.is_empty(),
        "this account may not {}; grant it the rules that `berth roles` prints",
        missing.join("; ")
    );
    Ok(())
}
