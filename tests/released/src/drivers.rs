//! An outsider's implementation of each public trait, with only the methods that 0.1.0 requires.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth::drivers::{Context, SecretData};
use berth::serve::{self, Listing, Map, Request, Unfinished};
use berth_actors::model::balancer::{Answer, Grant, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Event, Machine, Meta, Name, Step, SystemEvent, Target};
use berth_actors::runtime::Observer;
use berth_actors::{Call, Commit, Driver, Pacing};
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{BoxFuture, ready};

#[derive(Clone)]
struct Outsider;

fn address_of(target: &Target) -> String {
    match target {
        Target::Pod { pod: _, uid: _, ip, port, protocol: _ } => format!("{ip}:{port}"),
        Target::Node { node: _, ip, service: _, port: _, node_port, protocol: _ } => format!("{ip}:{node_port}"),
        Target::Address(address) => address.to_string(),
        Target::Host { ip, port, protocol: _ } => format!("{ip}:{port}"),
    }
}

impl Driver for Outsider {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing { concurrency: 1, first_delay: 100, max_delay: 1000, survey_every: None }
    }

    fn execute(&self, Call { op, balancer, attempt: _ }: Call) -> BoxFuture<'static, Outcome> {
        let address = match op {
            Op::CreateBalancer => Some(format!("{}.example", balancer.name)),
            Op::Resolve(_, holder) => Some(address_of(&holder.target)),
            Op::UpdateBalancer | Op::DeleteBalancer | Op::Survey => None,
            Op::CreateListener(_) | Op::UpdateListener(_) | Op::DeleteListener(_) => None,
            Op::Register(_, _) | Op::Deregister(_, _) => None,
        };
        let answer = Answer { handle: Attributes::new(), address, unenforced: Vec::new(), inventory: None };
        ready(Outcome::Done(answer)).boxed()
    }
}

impl serve::Driver for Outsider {
    async fn validate_load_balancer(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn create_load_balancer(&self, request: &Request) -> serve::Outcome<Map> {
        Ok(request.lb_spec.clone())
    }

    async fn ensure_load_balancer(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn delete_load_balancer(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn validate_backend(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn generate_backend_addr(&self, request: &Request) -> serve::Outcome<String> {
        Ok(request.backend_socket()?.to_string())
    }

    async fn ensure_backend(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn deregister_backend(&self, _: &Request) -> serve::Outcome<()> {
        Ok(())
    }

    async fn list_load_balancer(&self, _: &Request) -> serve::Outcome<Listing> {
        Ok(Listing { address: "192.0.2.1".into(), listeners: Vec::new() })
    }

    fn settings(&self) -> BTreeMap<&'static str, &'static [&'static str]> {
        BTreeMap::new()
    }

    fn is_healthy(&self) -> bool {
        true
    }

    fn metrics(&self) -> String {
        String::new()
    }
}

impl Context for Outsider {
    fn cluster(&self) -> &str {
        "cluster"
    }

    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        Err(format!("there is no Secret {name}"))
    }

    fn settings(&self, grant: &Grant) -> Result<Attributes, String> {
        Ok(grant.ask.settings.clone())
    }
}

impl Observer for Outsider {
    fn committed(&self, _: &Commit) {}
}

impl Machine for Outsider {
    type Event = SystemEvent;

    fn new(_: Name) -> Self {
        Self
    }

    fn exists(&self) -> bool {
        true
    }

    fn apply(&mut self, _: &SystemEvent, _: Meta) {}

    fn decide(_: &mut Step<Self>, _: &SystemEvent) {}

    fn tags(&self, _: &SystemEvent) -> Vec<String> {
        Vec::new()
    }

    fn wrap(&self, event: SystemEvent) -> Event {
        Event::System(event)
    }
}

#[test]
fn a_built_in_driver_answers_a_call() {
    let balancer = Arc::new(berth_actors::model::Balancer::new("edge-1".into()));
    let driver: Arc<dyn Driver> = Arc::new(Outsider);
    let address = match block_on(driver.execute(Call { op: Op::CreateBalancer, balancer, attempt: 1 })) {
        Outcome::Done(answer) => answer.address,
        Outcome::Running { message: _, retry_after: _ } | Outcome::Failed { message: _, retry_after: _ } => None,
    };
    assert_eq!(address.as_deref(), Some("edge-1.example"));
}

#[test]
fn a_served_driver_refuses_a_request_without_a_backend() {
    let failed = match block_on(serve::Driver::generate_backend_addr(&Outsider, &Request::default())) {
        Err(Unfinished::Failed(_)) => true,
        Ok(_) | Err(Unfinished::Running { message: _, retry_after: _ }) => false,
    };
    assert!(failed);
}
