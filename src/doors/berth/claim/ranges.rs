//! Whom a claim's owner admits. It is read by itself, so that no other mistake holds a restriction back.

use berth_actors::model::{ObjectRef, OwnRanges, SourceRanges};

use crate::api::{KUBERNETES_RANGES_ANNOTATION, Problem, RANGES_NOT_ALLOWED, RangeList, SOURCE_RANGES_ANNOTATION};
use crate::cluster::Meta;
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;
use crate::support::list_entries;

/// All the lists of one claim together.
pub struct Admitted {
    list: RangeList,
    /// False if its target, which may have a list of its own, cannot be read.
    is_complete: bool,
}

impl Admitted {
    /// `own` is the list of a hand-written `PortClaim`.
    pub fn by(reader: &Reader, own: RangeList, target: &ObjectRef) -> Self {
        let service = reader.services().get(target);
        let meta = service.map(|it| &it.meta).or_else(|| reader.pods().get(target).map(|it| &it.meta));
        let is_complete = service.is_none_or(|service| service.get().is_some());
        let mut admitted = Self { list: RangeList::default(), is_complete };
        admitted.add(own);
        let Some(meta) = meta else { return admitted };

        // As in Kubernetes, a Service's field wins over its annotation.
        let field = service.and_then(|it| it.get()).map(|it| &it.load_balancer_source_ranges);
        admitted.add(match field.filter(|field| !field.is_empty()) {
            Some(field) => RangeList::read(field.iter().map(String::as_str)),
            None => typed(meta.annotation(KUBERNETES_RANGES_ANNOTATION).unwrap_or_default()),
        });
        for list in annotated(meta) {
            admitted.add(list);
        }
        admitted
    }

    fn add(&mut self, mut other: RangeList) {
        if let Err(problem) = limits::check_source_ranges(other.readable.0.len()) {
            other.readable.0.truncate(limits::MAX_SOURCE_RANGES);
            other.mistake = Some(problem);
        }
        let list = &mut self.list;
        let nobody = SourceRanges::nobody();
        let is_meant = list.readable == nobody || other.readable == nobody;
        list.readable = if list.readable.is_empty() { other.readable } else { list.readable.within(&other.readable) };
        list.mistake = list.mistake.take().or(other.mistake);
        if list.readable == nobody && !is_meant {
            let message = "the source ranges of the claim and of its target have no address in common";
            list.mistake.get_or_insert(Problem::new(RANGES_NOT_ALLOWED, message));
        }
    }

    pub fn checked(&self) -> Result<SourceRanges, Problem> {
        self.list.clone().checked()
    }

    pub fn into_own(self) -> OwnRanges {
        let RangeList { readable, mistake } = self.list;
        if self.is_complete && mistake.is_none() { OwnRanges::Exactly(readable) } else { OwnRanges::AtMost(readable) }
    }
}

fn typed(text: &str) -> RangeList {
    RangeList::read(list_entries(text).iter().map(String::as_str))
}

/// Berth's own annotation, and any misspelling of it, which must not leave a port open.
fn annotated(meta: &Meta) -> impl Iterator<Item = RangeList> {
    let is_meant = |key: &str| {
        let letters: String = key.chars().filter(char::is_ascii_alphabetic).collect();
        let letters = letters.to_ascii_lowercase();
        letters.starts_with("berthdev") && letters.contains("sourcerange")
    };
    meta.annotations.iter().filter(move |(key, _)| is_meant(key)).map(|(key, text)| {
        let RangeList { mut readable, mistake } = typed(text);
        let mut message = mistake.map(|problem| format!("in {key}, {}", problem.message));
        if readable.is_empty() {
            readable = SourceRanges::nobody();
            message = Some(format!("{key} is empty; list some networks, or remove it to admit everyone"));
        }
        if key != SOURCE_RANGES_ANNOTATION {
            message = Some(format!("the annotation {key} must be spelt {SOURCE_RANGES_ANNOTATION}"));
        }
        RangeList { readable, mistake: message.map(|message| Problem::new("InvalidAnnotation", message)) }
    })
}
