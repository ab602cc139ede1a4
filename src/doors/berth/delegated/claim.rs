//! What is due for a claim's Services, whichever of the two modes each of its balancers has.

use std::time::Duration;

use berth_actors::model::ObjectRef;

use super::companion;
use super::due::Due;
use super::in_place::Rewrite;
use crate::api::{Condition, Mode, Problem};
use crate::capabilities::attachment::Attachment;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::Report;
use crate::reconcile::status::Env;

/// A rewritten Service is down while it waits, so it does not get the long grace of other moves.
const IN_PLACE_WAIT: Duration = Duration::from_secs(10);

/// The claim's balancers of this mode, the newest first.
fn attachments_in(report: &Report, mode: Mode) -> Vec<Attachment> {
    report.balancers.iter().filter_map(Attachment::of).filter(|attachment| attachment.mode == mode).collect()
}

/// The next step that would bring the claim's Services up to its grants.
pub(super) fn due(
    env: &Env,
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    report: &Report,
) -> Result<Option<Due>, Problem> {
    for attachment in attachments_in(report, Mode::Delegate) {
        if let Some(due) = companion::due(reader, claim, target, &attachment)? {
            return Ok(Some(due));
        }
    }
    let Some(rewrite) = Rewrite::of(reader, claim, target) else { return Ok(None) };
    rewrite.due(&attachments_in(report, Mode::InPlace), report, env.move_grace.unwrap_or(IN_PLACE_WAIT))
}

pub(super) fn warnings(reader: &Reader, claim: &ObjectRef, target: &ObjectRef, report: &Report) -> Vec<Condition> {
    let rewrite = Rewrite::of(reader, claim, target);
    let mut warnings =
        rewrite.map(|rewrite| rewrite.warnings(&attachments_in(report, Mode::InPlace))).unwrap_or_default();
    warnings.extend(
        attachments_in(report, Mode::Delegate).first().and_then(|attachment| companion::warning(claim, attachment)),
    );
    warnings.retain(|warning| Condition::find(&report.warnings, &warning.kind).is_none());
    warnings
}
