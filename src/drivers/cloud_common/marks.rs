//! How Berth knows an instance for its own.

use berth_actors::model::Balancer;
use serde_json::Value;

use super::signing::digest;

const CLUSTER_TAG: &str = "berth-cluster";
pub const ID_TAG: &str = "berth-id";

/// What tells one creation from every other.
#[derive(Clone)]
pub struct Marks {
    pub cluster: String,
    pub pool: String,
    pub id: String,
}

impl Marks {
    pub fn of(balancer: &Balancer, cluster: &str) -> Self {
        let pool = balancer.spec.pool().map_or("none", |pool| pool).chars().take(63).collect();
        Self { cluster: cluster.into(), pool, id: balancer.record_id().unwrap_or_default().into() }
    }

    pub fn tags(&self) -> [(&'static str, &str); 3] {
        [(CLUSTER_TAG, &self.cluster), ("berth-pool", &self.pool), (ID_TAG, &self.id)]
    }

    /// For a cloud that cannot find an instance by its tags.
    pub fn description(&self) -> String {
        format!("berth:{}:{}:{}", self.cluster, self.pool, self.id)
    }

    /// An idempotency token, short enough for every cloud.
    pub fn token(&self) -> String {
        digest(&format!("{} {}", self.cluster, self.id)).chars().take(32).collect()
    }

    /// A name of its own that every cloud accepts, starting with the one in the request.
    pub fn name(&self, given: Option<&Value>) -> String {
        let given = given.and_then(Value::as_str).map_or_else(|| format!("berth-{}", self.pool), str::to_owned);
        let plain = given.chars().filter(|char| char.is_alphanumeric() || "-_".contains(*char));
        let stem: String = plain.skip_while(|char| !char.is_alphabetic()).take(48).collect();
        format!("{}-{:.8}", if stem.is_empty() { "berth" } else { &stem }, self.token())
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Tag {
    tag_key: String,
    tag_value: String,
}

/// Where an instance would carry marks.
pub enum Marking {
    Tags(Vec<Tag>),
    Description(String),
}

impl Marking {
    pub fn shows(&self, marks: &Marks) -> bool {
        match self {
            Self::Tags(tags) => {
                let has = |key: &str, value: &str| tags.iter().any(|tag| tag.tag_key == key && tag.tag_value == value);
                has(CLUSTER_TAG, &marks.cluster) && has(ID_TAG, &marks.id)
            }
            Self::Description(description) => *description == marks.description(),
        }
    }
}
