//! No command, flag, variable, default or value that `--help` showed is lost, and no flag becomes required.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tokio::process::Command;

use crate::released::fixture::{SECOND, folder_of, output};
use crate::support::*;

pub const FILE: &str = "help.txt";
const PROMPT: &str = "$ berth";
/// Each has its upgrade step in the changelog.
const CHANGED: [&str; 2] =
    ["berth doctor --move-grace by default 10s is gone", "berth run --move-grace by default 10s is gone"];

/// The help of every command, each after a line that names it.
pub async fn render(program: &Path) -> Result<String> {
    let mut all = String::new();
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let mut berth = Command::new(program);
        let help = output(berth.arg0("berth").env_clear().args(command.split_whitespace()).arg("--help")).await?;
        commands.extend(subcommands(&help).iter().rev().map(|name| format!("{command} {name}")));
        all += &format!("{PROMPT}{command} --help\n{help}\n");
    }
    Ok(all.lines().map(|line| format!("{}\n", line.trim_end())).collect())
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn subcommands(help: &str) -> Vec<&str> {
    let section = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = section.filter(|line| indent(line) == 2).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").collect()
}

/// Each flag or argument of one command, with its whole description on one line.
fn entries(help: &str) -> Vec<String> {
    let mut entries = Vec::<String>::new();
    for line in help.lines().take_while(|line| *line != "Examples:").filter(|line| indent(line) > 0) {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        if indent(line) <= 6 && words.starts_with(['-', '<', '[']) {
            entries.push(words);
        } else if let Some(entry) = entries.last_mut() {
            *entry += &format!(" {words}");
        }
    }
    entries
}

/// What stands after each `[LABEL: `.
fn notes<'a>(entry: &'a str, label: &str) -> Vec<&'a str> {
    entry.split(&format!("[{label}: ")).skip(1).filter_map(|rest| rest.split(']').next()).collect()
}

#[derive(Default)]
struct Interface {
    /// What a user may rely on, one line each.
    offers: BTreeSet<String>,
    /// What a user must give: the commands, and the words of their usage outside brackets.
    demands: BTreeSet<(String, String)>,
}

impl Interface {
    fn parse(all: &str) -> Self {
        let mut interface = Self::default();
        for page in all.split(PROMPT).skip(1) {
            let (title, help) = page.split_once('\n').unwrap();
            let command = format!("berth{}", title.trim_end_matches(" --help"));
            for entry in entries(help) {
                interface.offers.extend(offers_of(&entry).iter().map(|offer| format!("{command} {offer}")));
            }
            let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
            let required = usage.split_whitespace().filter(|word| word.starts_with(['-', '<']));
            interface.demands.extend(required.map(|word| (command.clone(), word.to_owned())));
            interface.offers.insert(command);
        }
        interface
    }

    fn losses_in(&self, today: &Self) -> Vec<String> {
        let mut losses: Vec<_> =
            self.offers.difference(&today.offers).map(|offer| format!("{offer} is gone")).collect();
        for (command, word) in today.demands.difference(&self.demands) {
            if self.offers.contains(command) {
                losses.push(format!("{command} requires {word}"));
            }
        }
        losses
    }
}

fn offers_of(entry: &str) -> Vec<String> {
    let mut words = entry.split(' ').peekable();
    let short = words.next_if(|word| word.ends_with(','));
    let first = words.next().unwrap();
    let name = if first.starts_with('-') { first.split('[').next().unwrap() } else { "ARGUMENT" };
    let takes_value = words.next().is_some_and(|word| word.starts_with('<'));

    let mut facts = vec![if takes_value { "with a value".to_owned() } else { "alone".to_owned() }];
    facts.extend(short.map(|short| format!("as {}", short.trim_end_matches(','))));
    facts.extend(notes(entry, "env").iter().map(|variable| format!("from {variable}")));
    // A default of several words is a description, which may be reworded.
    let defaults = notes(entry, "default").into_iter().filter(|default| !default.contains(' '));
    facts.extend(defaults.map(|default| format!("by default {default}")));

    let listed = notes(entry, "possible values").into_iter().flat_map(|values| values.split(", "));
    let described = entry.split_once("Possible values:").map_or("", |(_, values)| values).split(" - ").skip(1);
    let values = listed.chain(described.filter_map(|value| value.split([':', ' ']).next()));
    facts.extend(values.map(|value| format!("set to {value}")));
    facts.iter().map(|fact| format!("{name} {fact}")).collect()
}

fn released() -> Result<String> {
    Ok(fs::read_to_string(folder_of(SECOND).join(FILE))?)
}

#[tokio::test]
async fn the_commands_keep_all_that_was_released() -> Result<()> {
    let today = Interface::parse(&render(Path::new(BERTH)).await?);
    assert_eq!(Interface::parse(&released()?).losses_in(&today), CHANGED);
    Ok(())
}

#[test]
fn a_loss_in_the_help_is_found_and_an_addition_is_not() -> Result<()> {
    let help = released()?;
    let losses_after = |old: &str, new: &str| {
        assert!(help.contains(old), "{old}");
        Interface::parse(&help).losses_in(&Interface::parse(&help.replacen(old, new, 1)))
    };
    assert_eq!(losses_after("      --retain-age", "      --colour <NAME>\n      --retain-age"), [""; 0]);
    assert_eq!(losses_after("[default: 400d]", "[default: 30d]"), ["berth run --retain-age by default 400d is gone"]);
    assert_eq!(losses_after("BERTH_MOVE_GRACE", "GRACE"), ["berth run --move-grace from BERTH_MOVE_GRACE= is gone"]);
    assert_eq!(losses_after("- lbcf-old:", "- other:"), ["berth run --apis set to lbcf-old is gone"]);
    assert_eq!(losses_after("run [OPTIONS]", "run [OPTIONS] --apis"), ["berth run requires --apis"]);
    Ok(())
}
