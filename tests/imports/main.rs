//! Holds the imports of `src/`, `actors/` and `store/` to what `docs/architecture.md` draws.

mod direction;
mod host;
mod made_up;
mod offence;
mod rings;
mod scan;
mod tokens;
mod tree;

use std::path::Path;
use std::{fs, io};

use offence::Offence;
use tree::{CRATES, Tree};

fn offences(tree: &Tree) -> Vec<Offence> {
    let imports = tree.imports();
    let mut offences = direction::offences(&imports);
    offences.extend(rings::offences(&imports));
    offences
}

/// The path and the text of each Rust file under a folder of the workspace.
fn sources(folder: &str) -> io::Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))? {
        let entry = entry?;
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            files.extend(sources(&path)?);
        } else if path.ends_with(".rs") {
            files.push((path, fs::read_to_string(entry.path())?));
        }
    }
    Ok(files)
}

#[test]
fn every_import_keeps_the_rules() {
    let files: Vec<_> = CRATES.iter().flat_map(|(folder, _)| sources(folder).unwrap()).collect();
    assert!(files.len() > 100, "only {} source files were found", files.len());
    let tree = Tree::new(&files);
    for module in direction::ENGINE {
        assert!(tree.has_module(&format!("berth_actors::{module}")), "the engine has no module {module}");
    }

    let report: String = offences(&tree).iter().map(Offence::to_string).collect();
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn the_controller_goes_through_its_host() {
    assert_eq!(host::offences(&sources("src").unwrap()), [""; 0]);
}
