//! What drivers need of the engine, the status jobs and the doors. The controller passes it on.

use std::sync::Arc;

use berth_actors::Mail;
use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Name, ObjectRef, SystemEvent};
use tokio::sync::{mpsc, oneshot};

use crate::capabilities::lbcf::Success;
use crate::cluster::{BALANCERS, POOLS};
use crate::doors::lbcf;
use crate::reconcile::status::{ClusterEvent, Env, Task, Writer};

pub enum Request {
    List(Name),
    Repair(ObjectRef),
    Warn(Warning),
    Record(SystemEvent),
    /// A user has deleted the record of this balancer's backend by force.
    AbandonForced(Name, BackendKey),
    NoteSuccess(Success),
}

pub struct Warning {
    pub object: ObjectRef,
    pub reason: String,
    pub message: String,
}

/// Tells a driver that its request was passed on, if it still waits.
struct Receipt(oneshot::Sender<()>);

impl Receipt {
    fn give(self) {
        let _ = self.0.send(());
    }
}

/// The drivers' end of the channel.
#[derive(Clone)]
pub struct Requester(mpsc::UnboundedSender<(Request, Receipt)>);

/// The controller's end.
pub struct Requests(mpsc::UnboundedReceiver<(Request, Receipt)>);

pub fn channel() -> (Requester, Requests) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Requester(sender), Requests(receiver))
}

impl Requester {
    pub fn send(&self, request: Request) {
        self.enqueue(request);
    }

    /// Returns once the request was passed on, or dropped.
    pub async fn send_and_wait(&self, request: Request) {
        let _ = self.enqueue(request).await;
    }

    fn enqueue(&self, request: Request) -> oneshot::Receiver<()> {
        let (receipt, passed_on) = oneshot::channel();
        // Nobody listens in `berth doctor`.
        let _ = self.0.send((request, Receipt(receipt)));
        passed_on
    }
}

impl Requests {
    pub async fn serve(mut self, env: Arc<Env>) {
        while let Some((request, receipt)) = self.0.recv().await {
            match request {
                Request::List(balancer) => env.engine.tell(balancer, Mail::TakeInventory),
                // That job asks the cloud's controller again when it is time.
                Request::Repair(claim) => env.queue.add(Task::Target, &claim),
                Request::AbandonForced(balancer, backend) => lbcf::abandon(&env, &balancer, &backend),
                Request::NoteSuccess(success) => lbcf::note_success(&env, success),
                Request::Record(event) => {
                    let durable = env.engine.note([event]);
                    tokio::spawn(async move { durable.wait().await.map(|()| receipt.give()) });
                    continue;
                }
                Request::Warn(warning) => {
                    // A slow write must not hold up other requests.
                    tokio::spawn(warning.write(env.clone(), receipt));
                    continue;
                }
            }
            receipt.give();
        }
    }
}

impl Warning {
    async fn write(self, env: Arc<Env>, receipt: Receipt) {
        let (resource, task, meta) = {
            let cluster = &env.shared.cache.read().cluster;
            if self.object.kind() == POOLS.id {
                (&POOLS, Task::Pool, cluster.pools.get(&self.object).map(|pool| pool.meta.clone()))
            } else {
                (&BALANCERS, Task::Record, cluster.balancers.get(&self.object).map(|balancer| balancer.meta.clone()))
            }
        };
        if let Some(meta) = meta {
            let mut writer = Writer::new(&env, (task, self.object));
            writer.event(resource, &meta, ClusterEvent::warning(&self.reason, &self.message)).await;
        }
        receipt.give();
    }
}
