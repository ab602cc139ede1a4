//! Sends requests, and notes what two API servers should have in common of the answers.

use std::collections::BTreeMap;

use berth_rig::{Account, simulate};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::support::chart::ACCOUNT;
use crate::support::*;

const JSON: &str = "application/json";
/// A server chooses these, so a note says only whether they have changed.
const CHOSEN: [&str; 6] = ["uid", "resourceVersion", "clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"];
const TIMES: [&str; 2] = ["creationTimestamp", "deletionTimestamp"];

/// Plays `script` on both servers, and reports each step in which they differ or that gets the wrong status.
pub fn answers_alike(script: impl AsyncFn(&mut Script) -> Result<()>) -> Result<()> {
    let simulated = simulate(1, play(&script)).context("on the simulated API server")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let real = runtime.block_on(play(&script)).context("on the real API server")?;
    assert_eq!(simulated.len(), real.len());
    let mut faults = Vec::new();
    for (simulated, real) in simulated.iter().zip(&real) {
        if simulated.answer != real.answer || !real.is_expected {
            faults.push(format!("{}\n  simulated: {}\n  real:      {}", real.step, simulated.answer, real.answer));
        }
    }
    Ok(ensure!(faults.is_empty(), "{}", faults.join("\n")))
}

async fn play(script: &impl AsyncFn(&mut Script) -> Result<()>) -> Result<Vec<Note>> {
    let cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let mut played = Script { client: cluster.plane.client(), cluster, notes: Vec::new(), chosen: BTreeMap::new() };
    script(&mut played).await?;
    played.cluster.hand_on().await?;
    Ok(played.notes)
}

struct Note {
    step: String,
    answer: Value,
    is_expected: bool,
}

pub struct Script {
    pub cluster: Cluster,
    pub client: kube::Client,
    notes: Vec<Note>,
    /// What the server had chosen for each object, by its name, when it was last seen.
    chosen: BTreeMap<String, Vec<Value>>,
}

impl Script {
    /// Sends the later requests as Berth would.
    pub async fn use_the_charts_account(&mut self) -> Result<()> {
        self.client = match self.cluster.plane.simulated_api_server() {
            Some(server) => server.client_of(Account::Service { namespace: NAMESPACE.into(), name: ACCOUNT.into() }),
            None => {
                let file = Kubeconfig::read_from(&self.cluster.kubeconfig)?;
                let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
                config.proxy_url = None;
                config.try_into()?
            }
        };
        Ok(())
    }

    pub fn note(&mut self, step: &str, answer: Value) {
        self.notes.push(Note { step: step.into(), answer, is_expected: true });
    }

    pub async fn get(&mut self, code: u16, path: &str) -> Result<Value> {
        self.send(code, "GET", path, JSON, Value::Null).await
    }

    pub async fn create(&mut self, code: u16, path: &str, object: Value) -> Result<Value> {
        self.send(code, "POST", path, JSON, object).await
    }

    pub async fn replace(&mut self, code: u16, path: &str, object: Value) -> Result<Value> {
        self.send(code, "PUT", path, JSON, object).await
    }

    pub async fn merge(&mut self, code: u16, path: &str, patch: Value) -> Result<Value> {
        self.send(code, "PATCH", path, "application/merge-patch+json", patch).await
    }

    pub async fn apply(&mut self, code: u16, path: &str, manager: &str, object: Value) -> Result<Value> {
        let path = format!("{path}?fieldManager={manager}&force=true");
        self.send(code, "PATCH", &path, "application/apply-patch+yaml", object).await
    }

    pub async fn delete(&mut self, code: u16, path: &str, options: Value) -> Result<Value> {
        self.send(code, "DELETE", path, JSON, options).await
    }

    /// `code` is the status that it must get, with 200 for any success. A refusal is returned like an object.
    pub async fn send(&mut self, code: u16, method: &str, path: &str, kind: &str, body: Value) -> Result<Value> {
        let reply = match Objects::new(self.client.clone()).request(method, path, kind, &body).await {
            Ok(reply) => reply,
            Err(error) => match error.downcast()? {
                kube::Error::Api(status) => {
                    json!({"code": status.code, "reason": status.reason, "message": status.message})
                }
                other => return Err(other.into()),
            },
        };
        let got = reply["code"].as_u64().filter(|code| *code >= 300).unwrap_or(200);
        let answer = if got != 200 {
            json!([got, reply["reason"]])
        } else if method == "DELETE" {
            // By its kind, a deletion gives the object or a Status.
            json!("deleted")
        } else if reply["items"].is_array() {
            let names: Vec<_> = items(&reply["items"]).map(|item| &item["metadata"]["name"]).collect();
            json!({"names": names, "has more": reply["metadata"]["continue"].as_str().is_some_and(|it| !it.is_empty())})
        } else {
            self.common_part(reply.clone())
        };
        let step = format!("{method} {path} {body}, which should get {code} ({})", reply["message"]);
        self.notes.push(Note { step, answer, is_expected: got == u64::from(code) });
        Ok(reply)
    }

    /// All events of a watch, which `query` must give a timeout.
    pub async fn events(&self, path: &str, query: &str) -> Result<Vec<Value>> {
        let request = http::Request::get(format!("{path}?watch=true&{query}")).body(Vec::new())?;
        self.client.request_text(request).await?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// Notes the events of a watch, of which there must be `count`.
    pub async fn watch(&mut self, count: usize, path: &str, query: &str) -> Result<Vec<Value>> {
        let events = wait_for(&format!("{count} events"), async || {
            let events = self.events(path, &format!("timeoutSeconds=1&{query}")).await?;
            ensure!(events.len() >= count, "they are {events:?}");
            Ok(events)
        })
        .await?;
        let answer =
            events.iter().map(|event| json!([event["type"], self.common_part(event["object"].clone())])).collect();
        self.notes.push(Note {
            step: format!("{count} events of {path}?{query}"),
            answer,
            is_expected: events.len() == count,
        });
        Ok(events)
    }

    fn common_part(&mut self, mut object: Value) -> Value {
        match object["kind"].as_str() {
            Some("Status") => return json!([object["status"], object["reason"]]),
            Some("Pod") => object = common_part_of_pod(&object),
            _ => {}
        }
        let earlier = self.chosen.entry(object["metadata"]["name"].to_string()).or_default();
        let mut chosen = Vec::new();
        mask(&mut object, earlier, &mut chosen);
        *earlier = chosen;
        object
    }
}

/// The simulated server has few of a pod's many defaults.
fn common_part_of_pod(pod: &Value) -> Value {
    let status = &pod["status"];
    let spec = &pod["spec"];
    let conditions = items(&status["conditions"]).filter(|condition| condition["type"] != "PodScheduled");
    let conditions: BTreeMap<_, _> = conditions.map(|it| (it["type"].to_string(), it["status"].clone())).collect();
    json!({
        "metadata": pod["metadata"],
        "spec": [spec["nodeName"], spec["terminationGracePeriodSeconds"], spec["containers"][0]["ports"]],
        "status": [status["phase"], status["podIP"], status["podIPs"], conditions],
    })
}

/// Numbers each chosen value, so that it still shows which are equal, and collects them in `chosen`.
fn mask(value: &mut Value, earlier: &[Value], chosen: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, earlier, chosen)),
        Value::Object(fields) => {
            fields.remove("managedFields");
            for (field, value) in fields {
                if TIMES.contains(&field.as_str()) {
                    *value = json!("a time");
                } else if CHOSEN.contains(&field.as_str()) {
                    let age = if earlier.contains(value) { "kept" } else { "new" };
                    chosen.push(value.clone());
                    *value = json!(format!("{age} {}", chosen.iter().take_while(|known| *known != value).count()));
                } else {
                    mask(value, earlier, chosen);
                }
            }
        }
        _ => {}
    }
}
