//! The requests about backends, which are the same for pools and for LBCF's objects.

use berth_actors::Call;
use berth_actors::model::balancer::{Answer, Op, Outcome};
use berth_actors::model::{Attributes, Protocol, Target};
use serde_json::{Value, json};

use crate::drivers::DriverContext;
use crate::hooks::Reply;
use crate::hooks::request::{PodBackend, Request, ServiceBackend, map};

fn port(number: u16, protocol: Protocol) -> Value {
    json!({"port": number, "portNumber": number, "protocol": protocol.to_string()})
}

/// The request for a backend's operation. `attributes` are its listener's.
pub async fn request(call: &Call, attributes: &Attributes, context: &dyn DriverContext) -> Result<Request, Outcome> {
    let unknown = || Outcome::failed("the backend is not recorded");
    let (key, holder) = call.op.backend().zip(call.backend()).ok_or_else(unknown)?;
    // The backends of a balancer that stands alone are behind the balancer itself.
    let info = call.grant().map_or(&call.balancer.handle, |grant| &grant.handle).as_deref();
    let parameters = map(&holder.spec.parameters);
    if !matches!(call.op, Op::Resolve(..)) {
        let hook = if matches!(call.op, Op::Register(..)) { "ensureBackend" } else { "deregisterBackend" };
        let fields = json!({"lbInfo": info, "backendAddr": holder.address, "parameters": parameters, "injectedInfo": map(&holder.injected)});
        return Ok(Request::retried(hook, &holder.id, fields));
    }
    let (pod_backend, service_backend) = match &*key.target {
        Target::Pod { pod, uid, ip, port: number, protocol } => {
            let cached = context.objects().pods.get(pod).cloned();
            let ip = cached.and_then(|cached| cached.get()?.second_ip.clone()).filter(|second| second == ip);
            let pod = context.whole(pod, Some(uid)).await.map_err(Outcome::failed)?;
            (Some(PodBackend { pod, port: port(*number, *protocol), ip }), None)
        }
        // Drivers only know pods and nodes, so a bare address goes as a pod that has nothing else.
        Target::Host { ip, port: number, protocol } => {
            let pod =
                json!({"metadata": {"name": ip}, "spec": {"containers": []}, "status": {"podIP": ip, "hostIP": ip}});
            let pod = serde_json::value::to_raw_value(&pod).map_err(Outcome::failed)?.into();
            (Some(PodBackend { pod, port: port(*number, *protocol), ip: None }), None)
        }
        Target::Node { node, ip, service, port: number, protocol, .. } => {
            let found = context.objects().nodes.named("", node).cloned();
            let found = found.ok_or_else(|| Outcome::failed(format!("node {node} is gone")))?;
            let node_addresses = json!(found.get().map(|node| &node.addresses));
            let service = context.whole(service, None).await.map_err(Outcome::failed)?;
            (
                None,
                Some(ServiceBackend {
                    service,
                    port: port(*number, *protocol),
                    node_name: node.clone(),
                    node_addresses,
                    ip: Some(ip.clone())
                        .filter(|ip| !ip.is_empty() && found.get().and_then(|node| node.ip()) != Some(ip)),
                }),
            )
        }
        Target::Address(_) => return Err(unknown()),
    };
    let fields = json!({"lbInfo": info, "lbAttributes": map(attributes), "parameters": parameters});
    let request = Request::retried("generateBackendAddr", &holder.id, fields);
    Ok(Request { pod_backend: Some(pod_backend), service_backend: Some(service_backend), ..request })
}

/// What a successful reply to [`request`] gave.
pub fn answer(op: &Op, reply: &Reply) -> Result<Answer, Outcome> {
    Ok(match op {
        Op::Resolve(..) => {
            let address =
                reply.address("backendAddr")?.ok_or_else(|| Outcome::failed("the reply has no backendAddr"))?;
            Answer { address: Some(address), ..Answer::default() }
        }
        Op::Register(..) => Answer { handle: reply.map("injectedInfo")?, ..Answer::default() },
        _ => Answer::default(),
    })
}
