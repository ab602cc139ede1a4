//! Text as people type it and keep it in files.

/// Some editors put this mark before the text of every file.
pub fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// A value as it was meant: in ASCII's punctuation, and without the spaces, quotes and invisible marks that come
/// along from a keyboard for Chinese, a word processor or a web page.
pub fn as_meant(typed: &str) -> String {
    const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;
    let meant = |c: char| match c {
        '＂' | '＇' | '"' | '\'' | '‘' | '’' | '“' | '”' | '「' | '」' | '`' => Some(' '),
        '～' | '−' | '‐'..='―' => Some('-'),
        '！'..='｝' => char::from_u32(c as u32 - FULL_WIDTH_OFFSET),
        '、' => Some(','),
        '。' => Some('.'),
        '【' => Some('['),
        '】' => Some(']'),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        _ => Some(c),
    };
    typed.chars().filter_map(meant).collect::<String>().trim().to_owned()
}

/// The entries of a list with commas, semicolons, spaces or line breaks between them, perhaps written as JSON.
pub fn list_entries(typed: &str) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || ",;[]".contains(c);
    as_meant(typed).split(is_separator).filter(|entry| !entry.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_the_same_entries_however_it_is_typed() {
        for typed in [
            "80:8080,53/UDP",
            "８０：８０８０，５３／ＵＤＰ",
            "“80:8080”、‘53/UDP’\u{200b}",
            "[\"80:8080\", \"53/UDP\"]\r\n",
        ] {
            assert_eq!(list_entries(typed), ["80:8080", "53/UDP"], "{typed}");
        }
        assert_eq!(as_meant("\u{feff}\u{3000}203。0。113。7\u{a0}"), "203.0.113.7");
        assert_eq!([as_meant("7000–7009"), as_meant("7000～7009")], ["7000-7009"; 2]);
    }
}
