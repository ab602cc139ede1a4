//! What a typed time means, so that the console reads times as the command line does.

use anyhow::{Result, bail};
use berth_actors::runtime::now;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Question, Reader, Unanswerable};
use crate::history::time::{Moment, Time};
use crate::support::date;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interpret {
    pub text: String,
    /// The IANA name of the zone for a time without one.
    pub zone: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Meaning {
    /// What to give the other routes. It no longer depends on the zone or on the time of asking.
    pub at: Moment,
    pub time: Time,
    pub is_future: bool,
}

impl Question for Interpret {
    const NAME: &str = "moment";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Meaning;

    fn answer(&self, reader: &Reader) -> Result<Meaning> {
        let read_in = |zone: TimeZone| {
            let moment = Moment::parse_from_url(&self.text, &date().to_zoned(zone));
            moment.map_err(|error| Unanswerable(format!("{error:#}")))
        };
        let zone = self.zone.as_deref().unwrap_or("UTC");
        let at = match TimeZone::get(zone) {
            Ok(zone) => read_in(zone)?,
            Err(_) if !Moment::lacks_zone(&self.text) => read_in(TimeZone::UTC)?,
            Err(_) => bail!(Unanswerable(format!("the zone {zone:?} is unknown here; add an offset such as +01:00"))),
        };
        let time = match at {
            Moment::Now => Time(now()),
            Moment::At(time) => time,
            Moment::Record(_) => Time(reader.focused(|_, _| false).world(at)?.time),
        };
        Ok(Meaning { at, time, is_future: matches!(at, Moment::At(_)) && time.0 > now() })
    }
}
