//! Finds the names that one file defines, brings into scope and mentions.

use std::collections::{BTreeMap, BTreeSet};

use crate::tokens::Token::{self, Group, Mark, Separator, Word};
use crate::tokens::tokenize;

/// The segments of a path, such as `berth::doors::lbcf`.
pub type Path = Vec<String>;

/// The keywords that the name of a new item follows.
const DEFINING: [&str; 7] = ["struct", "enum", "fn", "const", "static", "type", "trait"];

/// A file, or a `mod` block in one. Its paths are as they were written.
#[derive(Default)]
pub struct Module {
    pub file: String,
    pub defined: BTreeSet<String>,
    /// What each `use` brings into scope, by the name that it has here.
    pub aliases: BTreeMap<String, Path>,
    /// The `a` of each `use a::*`.
    pub globs: Vec<Path>,
    pub mentions: Vec<Mention>,
    /// The modules that it declares under `#[cfg(test)]`.
    pub test_modules: BTreeSet<String>,
}

pub struct Mention {
    pub path: Path,
    pub is_test: bool,
    pub is_reexport: bool,
}

/// The file's own module, which is at `path`, and those of its `mod` blocks.
pub fn scan(file: &str, path: Path, text: &str) -> BTreeMap<Path, Module> {
    scan_module(file, path, &tokenize(text))
}

fn scan_module(file: &str, path: Path, tokens: &[Token]) -> BTreeMap<Path, Module> {
    let module = Module { file: file.to_owned(), defined: defined_names(tokens), ..Module::default() };
    let mut scanner = Scanner { path, module, inner: BTreeMap::new() };
    scanner.code(tokens, false);
    let mut modules = scanner.inner;
    modules.insert(scanner.path, scanner.module);
    modules
}

fn defined_names(tokens: &[Token]) -> BTreeSet<String> {
    let definitions = tokens.windows(2).filter(|pair| DEFINING.iter().any(|keyword| pair[0].is(keyword)));
    definitions.filter_map(|pair| pair[1].word()).map(str::to_owned).collect()
}

struct Scanner {
    path: Path,
    module: Module,
    inner: BTreeMap<Path, Module>,
}

impl Scanner {
    fn code(&mut self, mut tokens: &[Token], is_test: bool) {
        while !tokens.is_empty() {
            tokens = self.step(tokens, is_test);
        }
    }

    /// Reads what `tokens` begin with, and gives the rest.
    fn step<'a>(&mut self, tokens: &'a [Token], is_test: bool) -> &'a [Token] {
        match tokens {
            [Mark('#'), Group('[', attribute), rest @ ..] if *attribute == tokenize("cfg(test)") => {
                let (item, rest) = rest.split_at(item_length(rest));
                self.code(item, true);
                rest
            }
            [first, ..] if first.is("pub") => match without_visibility(tokens) {
                [keyword, rest @ ..] if keyword.is("use") => self.use_item(rest, is_test, true),
                rest => rest,
            },
            [keyword, rest @ ..] if keyword.is("use") => self.use_item(rest, is_test, false),
            [keyword, Word(name), body, rest @ ..] if keyword.is("mod") => {
                self.mod_item(name, body, is_test);
                rest
            }
            // A range, whose end may be a constant.
            [Mark('.'), Mark('.'), rest @ ..] => rest,
            // Neither a method, a field nor the name of a new function is a path.
            [Mark('.') | Separator, Word(_), rest @ ..] => rest,
            [keyword, Word(_), rest @ ..] if keyword.is("fn") => rest,
            [Word(_), ..] => self.path_in_code(tokens, is_test),
            [Group(_, inside), rest @ ..] => {
                self.code(inside, is_test);
                rest
            }
            _ => &tokens[1..],
        }
    }

    fn mod_item(&mut self, name: &str, body: &Token, is_test: bool) {
        if is_test {
            self.module.test_modules.insert(name.to_owned());
        }
        if let Group(_, inside) = body {
            let path = [&self.path[..], &[name.to_owned()]].concat();
            self.inner.extend(scan_module(&self.module.file, path, inside));
        }
    }

    fn path_in_code<'a>(&mut self, tokens: &'a [Token], is_test: bool) -> &'a [Token] {
        let (path, rest) = leading_path(tokens);
        let is_called = matches!(rest, [Group('(', _) | Separator, ..]);
        let is_variable = path.len() == 1 && !path[0].starts_with(char::is_uppercase) && !is_called;
        if !is_variable {
            self.module.mentions.push(Mention { path, is_test, is_reexport: false });
        }
        rest
    }

    fn use_item<'a>(&mut self, tokens: &'a [Token], is_test: bool, is_reexport: bool) -> &'a [Token] {
        // `impl Trait + use<'a>` is no import.
        if tokens.first() == Some(&Mark('<')) {
            return tokens;
        }
        let end = tokens.iter().position(|token| *token == Mark(';')).unwrap_or(tokens.len());
        for path in self.use_tree(&[], &tokens[..end]) {
            self.module.mentions.push(Mention { path, is_test, is_reexport });
        }
        &tokens[end..]
    }

    /// Notes what comes into scope, and spells the paths out: `a::{b, c::d}` gives `a::b` and `a::c::d`.
    fn use_tree(&mut self, prefix: &[String], tokens: &[Token]) -> Vec<Path> {
        let (own, rest) = leading_path(tokens);
        let mut path = [prefix, &own].concat();
        path.pop_if(|last| last == "self");
        match rest {
            [.., Group(_, inside)] => {
                let branches = inside.split(|token| *token == Mark(',')).filter(|branch| !branch.is_empty());
                return branches.flat_map(|branch| self.use_tree(&path, branch)).collect();
            }
            [.., Mark('*')] => self.module.globs.push(path.clone()),
            [_as, Word(name)] => self.alias(name, &path),
            _ => self.alias(path.last().map_or("", String::as_str), &path),
        }
        vec![path]
    }

    fn alias(&mut self, name: &str, path: &Path) {
        self.module.aliases.insert(name.to_owned(), path.clone());
    }
}

fn leading_path(tokens: &[Token]) -> (Path, &[Token]) {
    let [Word(first), rest @ ..] = tokens else { return (Path::new(), tokens) };
    let mut path = vec![first.clone()];
    let mut rest = rest;
    while let [Separator, Word(next), after @ ..] = rest {
        path.push(next.clone());
        rest = after;
    }
    (path, rest)
}

fn without_visibility(tokens: &[Token]) -> &[Token] {
    match tokens {
        [first, Group('(', _), rest @ ..] | [first, rest @ ..] if first.is("pub") => rest,
        _ => tokens,
    }
}

/// How many tokens belong to the item, statement or field that `tokens` begin with.
fn item_length(tokens: &[Token]) -> usize {
    let is_field = matches!(without_visibility(tokens), [Word(_), Mark(':'), ..]);
    let last = tokens.iter().position(|token| match token {
        Mark(',') => is_field,
        Mark(';') | Group('{', _) => true,
        _ => false,
    });
    last.map_or(tokens.len(), |last| last + 1)
}
