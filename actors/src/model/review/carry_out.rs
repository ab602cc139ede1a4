//! Turns a pool's choice into its decisions.

use crate::model::balancer::Origin;
use crate::model::pool::Choice;
use crate::model::{Batch, Name, ObjectRef, Pool, PoolEvent as E, Seq};

impl Pool {
    pub(super) fn carry_out(&mut self, batch: &mut Batch, claim: ObjectRef, choice: Choice, cause: Seq) {
        let decision = match choice {
            Choice::Nothing => return,
            Choice::Admit => {
                if let Some(balancer) = self.outdated_old_place(&claim) {
                    batch.run(self, E::OldPlaceAmended { claim: claim.clone(), balancer }, Some(cause));
                }
                E::Admitted { claim }
            }
            Choice::Wait(reason) => E::Waiting { claim, reason },
            Choice::Reserve(balancer) => E::Reserved { claim, balancer },
            Choice::Create => {
                let balancer = self.next_balancer();
                let origin = self.next_retained().unwrap_or_else(|| Origin::Created { id: batch.meta.id(0) });
                batch.run(self, E::Added { balancer: balancer.clone(), origin }, Some(cause));
                E::Reserved { claim, balancer }
            }
        };
        batch.run(self, decision, Some(cause));
    }

    /// A move can take as long as a pod lives, so an edit such as a new PROXY header must reach the old ports too.
    fn outdated_old_place(&self, claim: &ObjectRef) -> Option<Name> {
        let known = self.claims.get(claim)?;
        let previous = known.previous.as_ref()?;
        (previous.request.with_settings_of(&known.request) != *previous.request).then(|| previous.balancer.clone())
    }
}
