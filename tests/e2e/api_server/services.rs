//! The defaults, node ports and rules of Services.

use super::*;

fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

#[test]
fn a_service_gets_the_defaults_of_its_type() -> Result<()> {
    answers_alike(async |api| {
        let path = format!("{SERVICES}/web");
        api.create(200, SERVICES, object("v1", "Service", "web", json!({"ports": [{"name": "tcp-80", "port": 80}]})))
            .await?;
        api.merge(200, &path, spec(json!({"sessionAffinity": "ClientIP"}))).await?;
        api.merge(200, &path, spec(json!({"sessionAffinity": "None", "type": "NodePort"}))).await?;
        api.merge(200, &path, spec(json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}))).await?;
        let ingress = json!([{"ip": "192.0.2.1"}, {"hostname": "lb.example"}]);
        api.merge(200, &format!("{path}/status"), json!({"status": {"loadBalancer": {"ingress": ingress}}})).await?;
        api.merge(200, &path, spec(json!({"type": "NodePort"}))).await?;
        api.merge(200, &path, spec(json!({"type": "ClusterIP"}))).await?;
        api.merge(200, &path, spec(json!({"externalIPs": ["192.0.2.2"]}))).await?;
        api.replace(200, &path, plain_service("web", &["80"])).await?;

        api.create(200, SERVICES, plain_service("headless", &[]).with(spec(json!({"clusterIP": "None"})))).await?;
        let name = json!({"type": "ExternalName", "externalName": "db.example"});
        api.create(200, SERVICES, object("v1", "Service", "alias", name)).await.map(drop)
    })
}

#[test]
fn node_ports_are_given_kept_and_freed() -> Result<()> {
    answers_alike(async |api| {
        let balanced = |name, ports: &[&str]| plain_service(name, ports).with(spec(json!({"type": "LoadBalancer"})));
        let on = |name, node_port: u16| {
            balanced(name, &[]).with(spec(json!({"ports": [{"port": 80, "nodePort": node_port}]})))
        };
        api.create(200, SERVICES, on("first", 30_080)).await?;
        api.create(422, SERVICES, on("second", 30_080)).await?;
        api.create(422, SERVICES, on("second", 80)).await?;
        api.merge(200, &format!("{SERVICES}/first"), spec(json!({"type": "ClusterIP"}))).await?;
        api.create(200, SERVICES, on("second", 30_080)).await?;

        let path = format!("{SERVICES}/dns");
        api.create(200, SERVICES, balanced("dns", &["53", "53/UDP", "80"])).await?;
        api.replace(200, &path, balanced("dns", &["53", "53/UDP", "80"])).await?;
        api.replace(200, &path, balanced("dns", &["80", "81", "81/UDP"])).await?;
        api.merge(200, &path, spec(json!({"ports": [{"name": "tcp-80", "port": 90}]}))).await?;

        let without = spec(json!({"allocateLoadBalancerNodePorts": false}));
        api.create(200, SERVICES, balanced("direct", &["80"]).with(without)).await.map(drop)
    })
}

#[test]
fn a_service_that_breaks_a_rule_is_refused() -> Result<()> {
    answers_alike(async |api| {
        for bad in [
            json!({"ports": null}),
            json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 80}]}),
            json!({"ports": [{"name": "a", "port": 80}, {"name": "a", "port": 81}]}),
            json!({"ports": [{"name": "a", "port": 80}, {"port": 81}]}),
            json!({"ports": [{"port": 80, "nodePort": 30_080}]}),
            json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]}),
            json!({"loadBalancerClass": "example.com/own"}),
        ] {
            api.create(422, SERVICES, plain_service("bad", &["80"]).with(spec(bad))).await?;
        }
        let path = format!("{SERVICES}/web");
        let classed = spec(json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/own"}));
        api.create(200, SERVICES, plain_service("web", &["80"]).with(classed)).await?;
        api.merge(422, &path, spec(json!({"loadBalancerClass": "example.com/other"}))).await?;
        api.merge(422, &path, spec(json!({"clusterIP": "None"}))).await?;
        api.merge(200, &path, spec(json!({"type": "ClusterIP"}))).await?;
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
        api.merge(422, &format!("{path}/status"), status).await.map(drop)
    })
}
