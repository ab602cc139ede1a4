//! Follows each path in the workspace's crates to the file that defines what it names.

use std::collections::{BTreeMap, BTreeSet};

use crate::scan::{Module, Path, scan};

/// Each crate's folder and name.
pub const CRATES: [(&str, &str); 3] = [("src", "berth"), ("actors/src", "berth_actors"), ("store/src", "berth_store")];

/// Globs can lead in a circle, so a search gives up after this many `use` lines.
const MOST_HOPS: usize = 6;

/// A file's use of something in the workspace. Its paths begin with a crate's name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub file: String,
    pub module: Path,
    /// The path that the file names, which may be that of a re-export.
    pub named: Path,
    /// Where that item is defined.
    pub origin: Path,
    pub origin_file: String,
    /// It names a module, and nothing in it.
    pub is_module: bool,
    pub is_test: bool,
    pub is_reexport: bool,
}

pub struct Tree {
    modules: BTreeMap<Path, Module>,
}

impl Tree {
    /// Takes each file's path from the workspace's root, and its text.
    pub fn new(files: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let mut modules = BTreeMap::new();
        for (file, text) in files {
            if let Some(path) = module_path(file.as_ref()) {
                modules.extend(scan(file.as_ref(), path, text.as_ref()));
            }
        }
        Self { modules }
    }

    pub fn has_module(&self, path: &str) -> bool {
        self.modules.keys().any(|module| module.join("::") == path)
    }

    pub fn imports(&self) -> BTreeSet<Import> {
        let mut imports = BTreeSet::new();
        for (path, module) in &self.modules {
            for mention in &module.mentions {
                let Some(named) = self.absolute(path, &mention.path, 0) else { continue };
                let origin = self.origin(&named, 0);
                let Some((_, home)) = self.innermost_module(&origin) else { continue };
                imports.insert(Import {
                    file: module.file.clone(),
                    module: path.clone(),
                    origin_file: home.file.clone(),
                    is_module: self.modules.contains_key(&origin),
                    is_test: mention.is_test || self.is_test(path),
                    is_reexport: mention.is_reexport,
                    named,
                    origin,
                });
            }
        }
        imports
    }

    fn is_test(&self, path: &[String]) -> bool {
        (1..path.len()).any(|depth| {
            let parent = self.modules.get(&path[..depth]);
            parent.is_some_and(|parent| parent.test_modules.contains(&path[depth]))
        })
    }

    /// Spells a path that is written in the module `at` from its crate's name. Gives nothing for
    /// what is outside the workspace.
    fn absolute(&self, at: &[String], written: &[String], hops: usize) -> Option<Path> {
        let (first, rest) = written.split_first()?;
        match first.as_str() {
            "crate" => Some([&at[..1], rest].concat()),
            "self" => Some([at, rest].concat()),
            "super" => {
                let steps = written.iter().take_while(|segment| *segment == "super").count();
                Some([&at[..at.len().checked_sub(steps)?], &written[steps..]].concat())
            }
            _ => match self.look_up(at, written, hops) {
                Some(path) => Some(path),
                None => CRATES.iter().any(|(_, name)| name == first).then(|| written.to_vec()),
            },
        }
    }

    /// Looks for the first segment of `path` among the names that are in scope in the module `at`.
    fn look_up(&self, at: &[String], path: &[String], hops: usize) -> Option<Path> {
        let module = self.modules.get(at)?;
        let (name, rest) = path.split_first()?;
        let here = [at, path].concat();
        let is_child = self.modules.contains_key(&here[..=at.len()]);
        // A module and a function can share a name. Only the module has anything inside it.
        let is_shadowed = rest.is_empty() && module.aliases.contains_key(name);
        if is_child && !is_shadowed {
            return Some(here);
        }
        if hops > MOST_HOPS {
            return None;
        }
        let aliased = module.aliases.get(name).and_then(|alias| self.absolute(at, &[alias, rest].concat(), hops + 1));
        if aliased.is_some() {
            return aliased;
        }
        if module.defined.contains(name) {
            return Some(here);
        }
        module.globs.iter().find_map(|glob| {
            let source = self.origin(&self.absolute(at, glob, hops + 1)?, hops + 1);
            self.look_up(&source, path, hops + 1)?;
            Some([&source, path].concat())
        })
    }

    /// Follows re-exports from an absolute path.
    fn origin(&self, path: &[String], hops: usize) -> Path {
        let Some((depth, _)) = self.innermost_module(path) else { return path.to_vec() };
        // The last segment may name both a module and the function that its parent re-exports from it.
        let (module, item) = path.split_at(depth.min(path.len() - 1));
        match self.look_up(module, item, hops) {
            Some(next) if next != path => self.origin(&next, hops + 1),
            _ => path.to_vec(),
        }
    }

    /// The last module on a path, and how many segments lead to it.
    fn innermost_module(&self, path: &[String]) -> Option<(usize, &Module)> {
        (1..=path.len()).rev().find_map(|depth| Some((depth, self.modules.get(&path[..depth])?)))
    }
}

/// Gives nothing for `main.rs`, which is a crate of its own.
fn module_path(file: &str) -> Option<Path> {
    let (name, inside) = CRATES.iter().find_map(|(folder, name)| Some((name, file.strip_prefix(folder)?)))?;
    if inside == "/main.rs" {
        return None;
    }
    let inside = inside.strip_suffix("/mod.rs").or(inside.strip_suffix("/lib.rs")).or(inside.strip_suffix(".rs"))?;
    Some(format!("{name}{inside}").split('/').map(str::to_owned).collect())
}
