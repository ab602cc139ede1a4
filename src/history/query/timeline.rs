//! Who held each port of one balancer over a stretch of time.

use std::collections::VecDeque;

use anyhow::Result;
use berth_actors::model::{Seq, tag};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::tenure::Tenure;
use super::{Question, Reader};
use crate::history::time::{Moment, Time};

const MAX_ENDED_TENURES: usize = 2000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeline {
    pub balancer: String,
    pub since: Time,
    pub until: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Tenures {
    pub tenures: Vec<Tenure>,
    /// How many of the oldest are left out.
    pub omitted: usize,
}

impl Question for Timeline {
    const NAME: &str = "timeline";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Tenures;

    fn answer(&self, reader: &Reader) -> Result<Tenures> {
        let has_begun = |tenure: &Tenure| tenure.granted <= self.until;
        let mut tenures = VecDeque::new();
        let mut omitted = 0;
        let tags = [tag::TENURE.into(), tag::balancer(&self.balancer)];
        reader.scan(reader.seq_at(Moment::At(self.since))? + 1..=Seq::MAX, &tags, |record| {
            tenures.extend(Tenure::ended_by(&replay::decode(record)?.event).filter(has_begun));
            if tenures.len() > MAX_ENDED_TENURES {
                tenures.pop_front();
                omitted += 1;
            }
            Ok(true)
        })?;
        if let Some(balancer) = reader.world(Moment::Now)?.balancers.get(self.balancer.as_str()) {
            tenures.extend(Tenure::running(balancer).filter(has_begun));
        }
        Ok(Tenures { tenures: tenures.into(), omitted })
    }
}
