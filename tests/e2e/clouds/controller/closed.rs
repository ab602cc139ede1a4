//! TKE's and CCE's controllers, whose source is closed. This follows their documents, and where those
//! are silent it makes the cautious guess: a clash and a change of instance are refused, and nothing
//! is cleaned up once the annotations are gone. CCE gets a finalizer and TKE none, so that both are tried.

use super::Kind;
use super::pass::{Outcome, Pass, owner_of};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub fn run(pass: &mut Pass) -> Outcome {
    let (uid, name) = (pass.meta("uid"), pass.meta("name"));
    let bound = pass.memory.bindings.get(&uid).cloned();
    if !pass.is_load_balancer() || pass.is_terminating() {
        match pass.find().filter(|id| Some(id) == bound.as_ref()) {
            Some(id) if pass.named_id().is_some() => pass.delete_listeners(&id, |it| owner_of(it) == name),
            Some(bought) => pass.delete_instance(&bought),
            None => {}
        }
        // On CCE, a Service's instance is fixed for good.
        if pass.kind == Kind::Tke {
            pass.memory.bindings.remove(&uid);
        }
        pass.set_finalizer(FINALIZER, false);
        return Ok(());
    }

    pass.set_finalizer(FINALIZER, pass.kind == Kind::Cce);
    if bound.is_some() && bound != pass.find() {
        return Err("the instance cannot change");
    }
    let is_complete = match pass.kind {
        Kind::Tke => {
            pass.annotation("service.kubernetes.io/qcloud-share-existed-lb").is_some() == pass.named_id().is_some()
        }
        _ => matches!(pass.annotation("kubernetes.io/elb.class").as_deref(), Some("union" | "performance")),
    };
    if !is_complete {
        return Err("an annotation is missing");
    }
    let (id, ports) = (pass.find_or_buy()?, pass.ports());
    pass.memory.bindings.insert(uid, id.clone());
    let mut others = pass.account.instance(&id).listeners.iter().filter(|listener| owner_of(listener) != name);
    if others.any(|listener| ports.iter().any(|port| port.is(listener))) {
        return Err("a port is taken");
    }
    pass.delete_listeners(&id, |it| owner_of(it) == name && !ports.iter().any(|port| port.is(it)));
    for port in &ports {
        pass.put_listener(&id, port, "DEDICATED-LISTENER".into());
    }
    pass.show_address(&id);
    Ok(())
}
