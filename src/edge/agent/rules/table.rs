//! What a table holds, and the scripts that change only what differs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::elements::{self, Chain, Elements, Value};
use super::frame::Frame;
use super::index::Index;
use crate::edge::agent::arrivals::Doubts;
use crate::edge::agent::mesh::Mesh;
use crate::edge::agent::objects::PortName;
use crate::edge::agent::ports::Port;

pub struct Table {
    pub frame: Frame,
    pub index: Index,
    of_mesh: Elements,
    /// How many elements lead to each.
    chains: BTreeMap<Chain, usize>,
}

impl Table {
    pub fn new(frame: Frame) -> Self {
        Self { frame, index: Index::default(), of_mesh: Elements::new(), chains: BTreeMap::new() }
    }

    /// Returns the script after which the kernel has these ports too. It is empty if nothing differs.
    pub fn set_ports(&mut self, ports: &[(PortName, Option<Arc<Port>>)]) -> String {
        let versions = ports.iter().flat_map(|(name, new)| self.index.get(name).into_iter().chain(new));
        let subjects: BTreeSet<_> = versions.flat_map(|port| port.subjects()).collect();
        let elements = |index: &Index| subjects.iter().flat_map(|it| elements::of_subject(*it, index)).collect();
        let before = elements(&self.index);
        for (name, port) in ports {
            self.index.set(name, port.clone());
        }
        self.script(&before, &elements(&self.index))
    }

    /// The same for the other nodes.
    pub fn set_mesh(&mut self, mesh: &Mesh, doubts: &Doubts) -> String {
        let before = std::mem::take(&mut self.of_mesh);
        let after = elements::of_mesh(mesh, self.frame.network.marks, doubts);
        let script = self.script(&before, &after);
        self.of_mesh = after;
        script
    }

    fn script(&mut self, before: &Elements, after: &Elements) -> String {
        let table = self.frame.table;
        let (mut new_chains, mut old_chains) = (Vec::new(), Vec::new());
        let (mut added, mut deleted) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for ((set, key), value) in missing(after, before) {
            added.entry(set).or_default().push(match value {
                Value::None => key.clone(),
                Value::Backend(backend) => format!("{key} : {} . {}", backend.ip(), backend.port()),
                Value::Jump(chain) => format!("{key} : jump {chain}"),
                Value::Goto(chain) => format!("{key} : goto {chain}"),
            });
            if let Value::Jump(chain) | Value::Goto(chain) = value {
                let uses = self.chains.entry(chain.clone()).or_default();
                *uses += 1;
                new_chains.extend((*uses == 1).then(|| self.frame.chain(chain)));
            }
        }
        for ((set, key), value) in missing(before, after) {
            deleted.entry(set).or_default().push(key.clone());
            if let Value::Jump(chain) | Value::Goto(chain) = value
                && let Some(uses) = self.chains.get_mut(chain)
            {
                *uses -= 1;
                if *uses == 0 {
                    self.chains.remove(chain);
                    old_chains.push(format!("flush chain inet {table} {chain}\ndelete chain inet {table} {chain}\n"));
                }
            }
        }
        let lines = |verb: &str, sets: BTreeMap<&String, Vec<String>>| -> Vec<_> {
            sets.iter()
                .map(|(set, all)| format!("{verb} element inet {table} {set} {{ {} }}\n", all.join(", ")))
                .collect()
        };
        [new_chains, lines("delete", deleted), lines("add", added), old_chains].concat().concat()
    }
}

/// The elements of `these` that `those` lack, or have with another value.
fn missing<'a>(these: &'a Elements, those: &'a Elements) -> impl Iterator<Item = (&'a (String, String), &'a Value)> {
    these.iter().filter(|(entry, value)| those.get(*entry) != Some(*value))
}
