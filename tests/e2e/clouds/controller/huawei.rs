//! Huawei's open-source controller, as in kubernetes-sigs/cloud-provider-huaweicloud at 037c9107.

use super::pass::{Outcome, Pass};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub fn run(pass: &mut Pass) -> Outcome {
    if !pass.is_load_balancer() {
        return if pass.has_finalizer(FINALIZER) { Err("it cannot look up a Service of this type") } else { Ok(()) };
    }
    if !pass.is_terminating() {
        pass.set_finalizer(FINALIZER, true);
    }
    if !matches!(pass.annotation("kubernetes.io/elb.class").as_deref(), Some("shared" | "dedicated")) {
        return Err("the class is missing or unknown");
    }
    let ports = pass.ports();
    if pass.is_terminating() {
        match pass.find() {
            Some(id) if pass.named_id().is_some() => {
                pass.delete_listeners(&id, |listener| ports.iter().any(|port| port.is(listener)));
            }
            Some(bought) => pass.delete_instance(&bought),
            None => {}
        }
        pass.set_finalizer(FINALIZER, false);
        return Ok(());
    }
    // The listener of a dropped port stays.
    let id = pass.find_or_buy()?;
    for port in &ports {
        pass.put_listener(&id, port, format!("{}_{}_{}", pass.meta("name"), port.protocol, port.number));
    }
    pass.show_address(&id);
    Ok(())
}
