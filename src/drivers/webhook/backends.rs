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
    let (key, backend) = call.op.backend().zip(call.backend()).ok_or_else(not_recorded)?;
    // The backends of a balancer that stands alone are behind the balancer itself.
    let info = call.grant().map_or(&call.balancer.handle, |grant| &grant.handle).as_deref();
    let parameters = map(&backend.spec.parameters);
    if !matches!(call.op, Op::Resolve(..)) {
        let hook = if matches!(call.op, Op::Register(..)) { "ensureBackend" } else { "deregisterBackend" };
        let fields = json!({"lbInfo": info, "backendAddr": backend.address, "parameters": parameters, "injectedInfo": map(&backend.injected)});
        return Ok(Request::retried(hook, &backend.id.to_string(), fields));
    }
    let fields = json!({"lbInfo": info, "lbAttributes": map(attributes), "parameters": parameters});
    let mut request = Request::retried("generateBackendAddr", &backend.id.to_string(), fields);
    let (pod_backend, service_backend) = match describe(&key.target, context).await? {
        Described::Pod(pod) => (Some(pod), None),
        Described::Service(service) => (None, Some(service)),
    };
    request.pod_backend = Some(pod_backend);
    request.service_backend = Some(service_backend);
    Ok(request)
}

/// A target, in the form in which a driver is asked for its address.
enum Described {
    Pod(PodBackend),
    Service(ServiceBackend),
}

async fn describe(target: &Target, context: &dyn DriverContext) -> Result<Described, Outcome> {
    match target {
        Target::Pod { pod, uid, ip, port: number, protocol } => {
            let cached = context.objects().pods.get(pod).cloned();
            let ip = cached.and_then(|cached| cached.get()?.second_ip.clone()).filter(|second| second == ip);
            let pod = context.whole(pod, Some(uid)).await.map_err(Outcome::failed)?;
            Ok(Described::Pod(PodBackend { pod, port: port(*number, *protocol), ip }))
        }
        // Drivers only know pods and nodes, so a bare address goes as a pod that has nothing else.
        Target::Host { ip, port: number, protocol } => {
            let pod =
                json!({"metadata": {"name": ip}, "spec": {"containers": []}, "status": {"podIP": ip, "hostIP": ip}});
            let pod = serde_json::value::to_raw_value(&pod).map_err(Outcome::failed)?.into();
            Ok(Described::Pod(PodBackend { pod, port: port(*number, *protocol), ip: None }))
        }
        Target::Node { node, ip, service, port: number, protocol, .. } => {
            let found = context.objects().nodes.named("", node).cloned();
            let found = found.ok_or_else(|| Outcome::failed(format!("node {node} is gone")))?;
            let is_other_ip = !ip.is_empty() && found.get().and_then(|node| node.ip()) != Some(ip);
            let service = context.whole(service, None).await.map_err(Outcome::failed)?;
            Ok(Described::Service(ServiceBackend {
                service,
                port: port(*number, *protocol),
                node_name: node.clone(),
                node_addresses: json!(found.get().map(|node| &node.addresses)),
                ip: is_other_ip.then(|| ip.clone()),
            }))
        }
        Target::Address(_) => Err(not_recorded()),
    }
}

fn not_recorded() -> Outcome {
    Outcome::failed("the backend is not recorded")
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
