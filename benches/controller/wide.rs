//! Memory with few pods behind many ports, so that backends far outnumber pods.

use anyhow::Result;

use crate::questions::{ask_history, ask_twice, head};
use crate::rig::{Rig, registered, settled};
use crate::table;
use crate::usage::{cpu_at_rest, peak_megabytes};
use crate::{Door, Plan};

const PORTS_PER_SERVICE: u16 = 50;
/// A quarter, as a Deployment does.
const ROLLED_AT_ONCE: usize = 50;

pub async fn run(plan: Plan) -> Result<()> {
    let (services, pods) = (plan.size(30), plan.size(200));
    let backends = services * usize::from(PORTS_PER_SERVICE) * pods;
    for door in [Door::ServicePool, Door::PlainPool] {
        let size = format!("{backends} backends, by {door:?},");
        let rig = Rig::start(false).await?;
        rig.ready_pods("app", 0..pods).await?;
        rig.large_pool("edge", door).await?;
        let mut berth = rig.berth("pools").await?;
        if door == Door::PlainPool {
            // Berth asks about the driver once it has a balancer.
            rig.service("first", Some("edge"), 1).await?;
            rig.driver.calls.described.of("plain").await?;
        }
        let service = async |index| rig.service_for(&format!("s{index}"), "app", Some("edge"), PORTS_PER_SERVICE).await;
        rig.many(services, service).await?;
        if door == Door::ServicePool {
            registered(&berth, backends).await?;
        } else {
            rig.driver.calls.registrations.of_all(backends).await?;
            settled(&berth).await?;
        }
        table::alone(
            &format!("Peak memory with {size} as they join"),
            &peak_megabytes(berth.process().pid())?.spread("MB"),
        );
        ask_history(&berth, &size).await?;

        berth.process().kill().await?;
        berth = rig.berth("pools").await?;
        table::alone(
            &format!("Peak memory with {size} in a restart"),
            &peak_megabytes(berth.process().pid())?.spread("MB"),
        );
        if door == Door::ServicePool {
            // A past that has no backend in common with the present.
            let before = head(&berth).await?;
            for first in (0..pods).step_by(ROLLED_AT_ONCE) {
                let moving =
                    async |index| rig.set_ready(&format!("app-{}", first + index), pods + first + index, true).await;
                rig.many(ROLLED_AT_ONCE.min(pods - first), moving).await?;
                cpu_at_rest(&berth).await?;
            }
            registered(&berth, backends).await?;
            let of_one = [
                format!("who?endpoint=192.0.2.1:8000&at={before}"),
                format!("why?object=service/default/s0&at={before}"),
            ];
            ask_twice(&berth, &format!("with {size} and two questions about a port before a rollout"), &of_one).await?;
            ask_twice(&berth, "with two about the whole state then", &[format!("state?at={before}")]).await?;
        }
    }
    Ok(())
}
