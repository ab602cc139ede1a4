//! The direction of imports in `src/`, as `docs/architecture.md` draws it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A module may import only those after it, so no two can import each other, directly or in a ring.
const ORDER: [&str; 11] =
    ["cli", "controller", "doors", "drivers", "reconcile", "history", "cluster", "api", "edge", "hooks", "support"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| sources(&entry.path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|ending| ending == "rs").then(|| path.to_owned())),
    }
}

/// Spells out a path and any group in it: `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn spell_out(text: &str) -> Vec<String> {
    let end = text.find(|char: char| !char.is_alphanumeric() && !"_:".contains(char)).unwrap_or(text.len());
    let (start, rest) = text.split_at(end);
    let Some(group) = rest.strip_prefix('{').filter(|_| start.is_empty() || start.ends_with("::")) else {
        return vec![start.to_owned()];
    };
    let (mut paths, mut depth) = (spell_out(group.trim_start()), 0);
    for (index, char) in group.char_indices() {
        match char {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => paths.extend(spell_out(group[index + 1..].trim_start())),
            _ => {}
        }
    }
    paths.into_iter().filter(|path| !path.is_empty()).map(|path| format!("{start}{path}")).collect()
}

/// The paths from the crate's root that the code of `module` names, by `crate::` or by `super::`.
fn imports(module: &[&str], text: &str) -> BTreeSet<String> {
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let mut found: BTreeSet<_> = code.split("crate::").skip(1).flat_map(spell_out).collect();
    // A module of tests lies one level deeper than its file.
    let (own, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
    for (code, depth) in [(own, module.len()), (tests, module.len() + 1)] {
        for (index, _) in code.match_indices("super::").filter(|(index, _)| !code[..*index].ends_with("::")) {
            let rest = code[index..].trim_start_matches("super::");
            let steps = (code.len() - index - rest.len()) / "super::".len();
            let parent: String =
                module.iter().take(depth.saturating_sub(steps)).map(|name| format!("{name}::")).collect();
            found.extend(spell_out(rest).into_iter().map(|path| format!("{parent}{path}")));
        }
    }
    found
}

fn offence(module: &[&str], import: &str) -> Option<&'static str> {
    let target: Vec<_> = import.split("::").collect();
    let rank = |name| ORDER.iter().position(|known| *known == name);
    match (module, &target[..]) {
        ([from, ..], _) if rank(*from).is_none() => Some("its module is missing from the order"),
        ([from, ..], [to, ..]) if rank(*to) < rank(*from) => Some("that stands above it"),
        (["doors", "enforce_shared_lb", ..], ["doors", "berth", ..]) => None,
        (["doors", from, ..], ["doors", to, _, ..]) if from != to && *to != "pool" => Some("that is another door"),
        _ => None,
    }
}

#[test]
fn every_import_points_down() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (files, mut offences) = (sources(&root), Vec::new());
    assert!(files.len() > 100, "only {} source files were found", files.len());
    for file in files {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<_> = name.to_str().unwrap().split('/').filter(|part| *part != "mod").collect();
        for import in imports(&module, &std::fs::read_to_string(&file).unwrap()) {
            offences.extend(offence(&module, &import).map(|why| format!("{} imports {import}: {why}", name.display())));
        }
    }
    assert!(offences.is_empty(), "{}", offences.join("\n"));
}

#[test]
fn an_import_that_would_close_a_ring_is_found_however_it_is_written() {
    for code in [
        "use crate::doors::lbcf;",
        "use crate::{api, doors::{berth, lbcf}};",
        "fn f() { crate::cli::main(); }",
        "use super::super::controller::Args;",
    ] {
        let module = ["cluster", "table"];
        assert!(imports(&module, code).iter().any(|import| offence(&module, import).is_some()), "{code}");
    }
    assert!(offence(&["doors", "lbcf"], "doors::berth::Pools").is_some());
    assert!(offence(&["doors", "lbcf"], "cluster::Table").is_none());
}
