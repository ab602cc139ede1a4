//! Making text from the cluster and from drivers safe for terminals and spreadsheets.

use std::fmt::Display;
use std::io::{self, Write};

use berth_actors::model::Attributes;
use serde::Serialize;

/// Control characters, line separators, and the marks that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { out.push_str(&escaped(c)) } else { out.push(c) });
    out
}

/// One line that a terminal only prints.
pub fn plain(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// One line of JSON that a terminal only prints. JSON itself lets DEL and the C1 controls through.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(escape(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c))) + "\n")
}

/// A cell that no spreadsheet takes for a formula, even one that splits rows at semicolons.
pub fn inert(text: &str) -> String {
    let defuse = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    join(plain(text).split(';').map(defuse), ";")
}

/// Aligned columns after an empty line, or nothing if there are no rows.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> =
        [head.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(|cell| plain(&cell)))).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    // A driver's text can be longer than a formatter can pad, or a screen can show.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100);
    let widths: [usize; N] = std::array::from_fn(width);
    writeln!(out)?;
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", join(cells, "  ").trim_end())
    })
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first few items, and how many more there are.
pub fn few(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(4), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn pairs(attributes: &Attributes) -> String {
    join(attributes.iter().map(|(key, value)| format!("{key}={value}")), " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reaches_a_terminal_raw() {
        let hostile = "é\u{1b}[2J\n\u{9b}\u{202e}";
        assert_eq!(plain(hostile), r"é\u{1b}[2J\n\u{9b}\u{202e}");
        let line = json_line(&hostile).unwrap();
        assert!(!line.trim_end().contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }

    #[test]
    fn no_cell_is_a_formula() {
        assert_eq!(inert(" =1+1"), "' =1+1");
        assert_eq!(inert("a;@b; c"), "a;'@b; c");
        assert_eq!(inert("\t=1"), r"\t=1");
    }
}
