//! Turns a pool's choice into its decisions.

use crate::model::balancer::Origin;
use crate::model::pool::Choice;
use crate::model::{Batch, ObjectRef, Pool, PoolEvent as E, Seq};

impl Pool {
    pub(super) fn carry_out(&mut self, batch: &mut Batch, claim: ObjectRef, choice: Choice, cause: Seq) {
        let decision = match choice {
            Choice::Nothing => return,
            Choice::Admit => E::Admitted { claim },
            Choice::Wait(reason) => E::Waiting { claim, reason },
            Choice::Reserve(balancer) => E::Reserved { claim, balancer },
            Choice::Create => {
                let balancer = self.next_balancer();
                let origin = Origin::Created { id: batch.meta.id(0) };
                batch.run(self, E::Added { balancer: balancer.clone(), origin }, Some(cause));
                E::Reserved { claim, balancer }
            }
        };
        batch.run(self, decision, Some(cause));
    }
}
