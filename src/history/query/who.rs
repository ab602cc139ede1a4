//! Who held an address and port at one moment, or over a stretch of time.

use anyhow::{Result, bail};
use berth_actors::model::{Seq, World, tag};
use serde::{Deserialize, Serialize};

use super::by_name::Named;
use super::holder::Holder;
use super::periods::{self, Period};
use super::standalone::{self, Standalone};
use super::tenure::Tenure;
use super::{Point, Question, Reader, Unanswerable};
use crate::history::PortFilter;
use crate::history::time::Moment;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Who {
    /// `ADDRESS:PORT[/PROTOCOL]`, where the address may be a claim's DNS name.
    pub endpoint: String,
    #[serde(default)]
    pub at: Moment,
    /// With either of these, the answer has `periods`.
    pub since: Option<Moment>,
    pub until: Option<Moment>,
}

#[derive(Serialize, Deserialize)]
pub struct Holders {
    pub endpoint: String,
    /// For a stretch of time, its end.
    pub at: Point,
    /// Several if the number is held for both TCP and UDP, or shared by HTTP routes.
    pub holders: Vec<Holder>,
    /// The tenure that had ended last, and the one that began next.
    pub before: Option<Tenure>,
    pub after: Option<Tenure>,
    /// A row for each owner and each allow-list, the oldest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periods: Option<Vec<Period>>,
    pub notes: Vec<String>,
}

impl Question for Who {
    const NAME: &str = "who";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Holders;

    fn answer(&self, reader: &Reader) -> Result<Holders> {
        let Some(endpoint) = self.endpoint.parse::<PortFilter>().ok().filter(|it| it.address.is_some()) else {
            bail!(Unanswerable(format!(
                "{:?} is not ADDRESS:PORT[/PROTOCOL], such as 203.0.113.7:443/TCP",
                self.endpoint
            )));
        };
        let port = endpoint.port;
        let reader = &reader.focused(move |listener, _| listener.port == port);
        let is_stretch = self.since.is_some() || self.until.is_some();
        if is_stretch && self.at != Moment::Now {
            bail!(Unanswerable("give either a moment, or since and until".into()));
        }
        let moments = [Some(self.until.unwrap_or(self.at)), self.since, Some(Moment::Now)];
        match Named::find(reader, &endpoint, &Vec::from_iter(moments.into_iter().flatten()))? {
            Some(named) => self.answer_by_name(reader, &endpoint, &named),
            None => self.answer_by_address(reader, endpoint),
        }
    }
}

impl Who {
    /// Of all that has been on the claim's addresses, only the claim's own counts.
    fn answer_by_name(&self, reader: &Reader, endpoint: &PortFilter, named: &Named) -> Result<Holders> {
        let mut answers = Vec::new();
        for address in &named.addresses {
            match self.answer_by_address(reader, PortFilter { address: Some(address.clone()), ..endpoint.clone() }) {
                Err(error) if error.is::<Unanswerable>() && named.addresses.len() > 1 => {}
                answer => answers.push(answer?),
            }
        }
        let Some(mut all) = answers.pop() else {
            bail!(Unanswerable(format!(
                "that is the name of {}, which did not have port {}",
                named.claim, endpoint.port
            )));
        };
        for other in answers {
            all.holders.extend(other.holders);
            all.periods.iter_mut().zip(other.periods).for_each(|(periods, more)| periods.extend(more));
            all.notes.extend(other.notes.into_iter().filter(|note| !all.notes.contains(note)).collect::<Vec<_>>());
        }
        let claim = named.claim.as_str();
        all.holders.retain(|holder| holder.tenure.owner == claim);
        if let Some(periods) = &mut all.periods {
            periods.retain(|period| period.owner == claim);
            periods.sort_by_key(|period| period.from);
        }
        Ok(Holders { before: None, after: None, ..all })
    }

    fn answer_by_address(&self, reader: &Reader, endpoint: PortFilter) -> Result<Holders> {
        let is_stretch = self.since.is_some() || self.until.is_some();
        let moment = self.until.unwrap_or(self.at);
        let present = reader.world(Moment::Now)?;
        let at = match moment {
            Moment::Now => Point::of(&present),
            Moment::At(time) => Point { seq: reader.past(moment)?, time },
            Moment::Record(_) => Point::of(&reader.world(moment)?),
        };
        let tenures = Tenure::all_on(reader, &present, &endpoint)?;
        let lookup = Lookup { reader, endpoint: &endpoint, present: &present, tenures: &tenures, at };
        let (holders, mut notes) = lookup.holders(moment)?;
        let periods = is_stretch.then(|| periods::between(reader, &endpoint, &tenures, self.since, at, &mut notes));
        let periods = periods.transpose()?;
        if holders.is_empty() && periods.as_ref().is_none_or(Vec::is_empty) {
            // "Nobody" could be false, and whether another team held it is not this one's to know.
            if let Some(team) = &reader.team {
                bail!(Unanswerable(format!("the log does not show that port as held by the namespaces {team} then")));
            }
            lookup.check_that_nobody_is_sure(moment)?;
        }
        let (before, after) = lookup.neighbours(&holders);
        Ok(Holders { endpoint: self.endpoint.clone(), at, holders, before, after, periods, notes })
    }
}

struct Lookup<'a> {
    reader: &'a Reader,
    endpoint: &'a PortFilter,
    present: &'a World,
    /// All that the endpoint has had, each with the record that ended it.
    tenures: &'a [(Tenure, Option<Seq>)],
    at: Point,
}

impl Lookup<'_> {
    fn address(&self) -> &str {
        self.endpoint.address.as_deref().unwrap_or_default()
    }

    /// The tenures that had not ended by the moment.
    fn unended(&self) -> impl Iterator<Item = &Tenure> {
        self.tenures.iter().filter(|(_, end)| end.is_none_or(|end| end > self.at.seq)).map(|(tenure, _)| tenure)
    }

    /// With the notes that go with them.
    fn holders(&self, moment: Moment) -> Result<(Vec<Holder>, Vec<String>)> {
        let seq = self.at.seq;
        let (holders, mut notes) = match self.reader.cut()?.filter(|cut| seq < cut.seq) {
            Some(cut) => {
                let note = format!("history is complete from {}; before that only tenures are known", cut.time);
                (self.holders_by_tenure(), [note].into_iter().chain(self.reader.doubt_of(seq)).collect())
            }
            None if seq == 0 && moment != Moment::Now => (Vec::new(), Vec::new()),
            None => {
                let then = self.reader.world(Moment::Record(seq))?;
                let mut notes = self.reader.caveats(seq)?;
                (self.holders_in(&then, &mut notes)?, notes)
            }
        };
        for balancer in self.present.balancers.values().filter(|it| self.endpoint.has_address(it.address.as_deref())) {
            if let Some(key) = balancer.foreign.keys().find(|key| key.port == self.endpoint.port) {
                notes.push(format!("{} now has a listener on {key} that Berth does not manage", balancer.name));
            }
        }
        Ok((holders, notes))
    }

    fn holders_by_tenure(&self) -> Vec<Holder> {
        let time = self.at.time;
        // An end that was lost is recorded later than it was.
        let was_over = |tenure: &Tenure| tenure.end_is_lost && tenure.ended.is_some_and(|ended| ended <= time);
        let mut held: Vec<_> = self.unended().filter(|tenure| tenure.granted <= time && !was_over(tenure)).collect();
        // A port can be granted before its balancer has the address, which another may have had until then.
        if let Some(serving) = held.iter().find(|tenure| tenure.serving.is_some_and(|since| since <= time)).copied() {
            held.retain(|tenure| tenure.balancer == serving.balancer);
        }
        held.into_iter().cloned().map(Holder::of_tenure).collect()
    }

    fn holders_in(&self, then: &World, notes: &mut Vec<String>) -> Result<Vec<Holder>> {
        let (pooled, alone): (Vec<_>, Vec<_>) = then.balancers.values().partition(|it| it.spec.is_pooled());
        let mut holders: Vec<_> = pooled.iter().flat_map(|balancer| Holder::all_on(balancer, self.endpoint)).collect();
        for Holder { tenure, .. } in &mut holders {
            if let Some(later) = self.unended().find(|later| later.is_same(tenure)) {
                // Format 1 let a tenure run on through a change of target.
                *tenure = Tenure { target: tenure.target.take(), ..later.clone() };
            }
        }
        // A tenant can write any address into an LBCF object, so a port that Berth granted goes first.
        if !holders.is_empty() {
            return Ok(holders);
        }
        for balancer in alone {
            if Standalone::of(balancer).is_some_and(|it| it.is_known_as(self.address()) && it.port().is_none()) {
                notes.push(format!("{0} stands alone and names no port; see `berth why {0}`", balancer.name));
            }
            for mut holder in Holder::all_on(balancer, self.endpoint) {
                standalone::add_times(&mut holder.tenure, self.reader, then.seq)?;
                holders.push(holder);
            }
        }
        Ok(holders)
    }

    fn neighbours(&self, holders: &[Holder]) -> (Option<Tenure>, Option<Tenure>) {
        let before = self.tenures.iter().rfind(|(_, end)| end.is_some_and(|end| end <= self.at.seq));
        let later = self.unended().filter(|tenure| !holders.iter().any(|holder| holder.tenure.is_same(tenure)));
        (before.map(|(tenure, _)| tenure.clone()), later.min_by_key(|tenure| tenure.granted).cloned())
    }

    /// Fails if the address is unknown, or if a tenure of that time may have been pruned.
    fn check_that_nobody_is_sure(&self, moment: Moment) -> Result<()> {
        let Self { reader, endpoint, at: Point { seq, .. }, .. } = *self;
        let is_complete = seq > 0 && reader.cut()?.is_none_or(|cut| seq >= cut.seq);
        let has_address = |world: &World| {
            let is_named = |it| Standalone::of(it).is_some_and(|alone| alone.is_known_as(self.address()));
            world.balancers.values().any(|it| endpoint.has_address(it.address.as_deref()) || is_named(it))
        };
        let is_known = has_address(self.present)
            || reader.first(1..=Seq::MAX, &[tag::endpoint(self.address(), endpoint.port)])?.is_some()
            || is_complete && has_address(&reader.world(Moment::Record(seq))?);
        let has_gap = !is_complete && reader.archive.last_gap()?.is_some_and(|gap| gap > seq);
        if !is_known && !has_gap {
            let doubt = reader.doubt_of(seq).map(|doubt| format!("; {doubt}")).unwrap_or_default();
            let (address, port) = (self.address(), endpoint.port);
            bail!(Unanswerable(format!(
                "no balancer has the address {address}, and none had port {port} there{doubt}"
            )));
        }
        // Age takes the oldest tenures first, so there is no doubt from the oldest one on.
        if !is_complete && moment != Moment::Now && (has_gap || reader.first(1..=seq, &[tag::TENURE.into()])?.is_none())
        {
            bail!(reader.too_early(moment)?);
        }
        Ok(())
    }
}
