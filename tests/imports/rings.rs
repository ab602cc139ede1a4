//! Rings among the members of a folder, which are its files and its subfolders.
//!
//! Two members may import each other. A ring is three or more of which each leads to every other, so
//! that none can be read or changed without the rest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::offence::{Offence, Rule};
use crate::tree::Import;

/// For each member, the members of the same folder that it imports, with one import that shows it.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a Import>>;

pub fn offences(imports: &BTreeSet<Import>) -> Vec<Offence> {
    let graph = graph(imports);
    let rings: BTreeSet<_> = graph.keys().map(|member| ring_of(&graph, member)).collect();
    let offences = rings.iter().filter(|ring| ring.len() >= 3).map(|ring| Offence {
        rule: Rule::NoRing,
        files: ring.iter().map(|member| member.to_string()).collect(),
        evidence: steps(&graph, ring),
    });
    offences.collect()
}

fn graph(imports: &BTreeSet<Import>) -> Graph<'_> {
    let mut graph = Graph::new();
    for import in imports {
        let is_within_crate = import.module.first() == import.origin.first();
        if import.is_test || import.is_reexport || import.is_module || !is_within_crate {
            continue;
        }
        if let Some((from, to)) = members(&import.file, &import.origin_file) {
            graph.entry(from).or_default().entry(to).or_insert(import);
        }
    }
    graph
}

/// The members that hold two files, in the innermost folder that holds both.
fn members<'a>(one: &'a str, other: &'a str) -> Option<(&'a str, &'a str)> {
    let ancestry = |file: &'a str| file.match_indices('/').map(move |(end, _)| &file[..=end]).chain([file]);
    ancestry(one).zip(ancestry(other)).find(|(one, other)| one != other)
}

/// The members that `start` leads to and that lead back to it.
fn ring_of<'a>(graph: &Graph<'a>, start: &'a str) -> BTreeSet<&'a str> {
    reachable(graph, start).into_iter().filter(|member| reachable(graph, member).contains(start)).collect()
}

fn reachable<'a>(graph: &Graph<'a>, start: &'a str) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::from([start]);
    let mut queue = VecDeque::from([start]);
    while let Some(member) = queue.pop_front() {
        for next in graph.get(member).into_iter().flat_map(BTreeMap::keys) {
            if seen.insert(next) {
                queue.push_back(next);
            }
        }
    }
    seen
}

/// One import for each step from a member of the ring to another.
fn steps(graph: &Graph, ring: &BTreeSet<&str>) -> Vec<String> {
    let steps = ring.iter().flat_map(|member| &graph[member]).filter(|(to, _)| ring.contains(*to));
    let described = steps.map(|(_, import)| {
        let item = import.origin.last().map_or("", String::as_str);
        format!("{} imports {item} from {}", import.file, import.origin_file)
    });
    described.collect()
}
