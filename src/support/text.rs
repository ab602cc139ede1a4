//! Text that people keep in files.

/// Some editors put this mark before the text of every file.
pub fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
