//! Alibaba's controller, as in kubernetes/cloud-provider-alibaba-cloud at eeb0ddc68.

use sha2::{Digest, Sha256};

use super::pass::{Outcome, Pass};
use crate::support::json;

const FINALIZER: &str = "service.k8s.alibaba/resources";
const HASH_LABEL: &str = "service.beta.kubernetes.io/hash";
const PREFIX: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";
const CLUSTER: &str = "c0123456789abcdef0123456789abcdef";
const MAX_GROUP_NAME: usize = 80;

pub fn run(pass: &mut Pass) -> Outcome {
    let mark = format!("/{}/{}/{CLUSTER}", pass.meta("name"), pass.meta("namespace"));
    if pass.is_load_balancer() && !pass.is_terminating() {
        return ensure(pass, &mark);
    }
    if pass.has_finalizer(FINALIZER) {
        // Without the id it finds no shared instance, and counts that as success.
        match pass.find() {
            Some(id) if pass.named_id().is_some() => pass.delete_listeners(&id, |it| it.name.ends_with(&mark)),
            Some(bought) => pass.delete_instance(&bought),
            None => {}
        }
        pass.service["metadata"]["labels"][HASH_LABEL] = json!(null);
        pass.set_finalizer(FINALIZER, false);
    }
    Ok(())
}

fn ensure(pass: &mut Pass, mark: &str) -> Outcome {
    pass.set_finalizer(FINALIZER, true);
    let address = pass.find().map(|id| pass.account.instance(&id).address.clone());
    if pass.shown_address().is_some_and(|shown| Some(shown) != address.as_deref()) {
        return Err("the status has the address of another instance");
    }
    let id = pass.find_or_buy()?;
    let hash = hex::encode(&Sha256::digest(json!(super::orders(&pass.service)).to_string())[..16]);
    if pass.service["metadata"]["labels"][HASH_LABEL] == hash {
        // It would update only the backends.
        return Ok(());
    }
    if pass.annotation(&format!("{PREFIX}additional-resource-tags")).is_some() {
        pass.account.instance(&id).tags.clear();
    }
    let ports = pass.ports();
    if ports.iter().any(|port| format!("k8s/{}{mark}", port.node_port).len() > MAX_GROUP_NAME) {
        return Err("the name of a backend group is too long");
    }
    let may_override = pass.annotation(&format!("{PREFIX}force-override-listeners")).is_some_and(|it| it == "true");
    if may_override || pass.named_id().is_none() {
        pass.delete_listeners(&id, |it| it.name.ends_with(mark) && !ports.iter().any(|port| port.is(it)));
        for port in &ports {
            pass.put_listener(&id, port, format!("k8s/{}{mark}", port.number));
        }
    }
    pass.service["metadata"]["labels"][HASH_LABEL] = hash.into();
    pass.show_address(&id);
    Ok(())
}
