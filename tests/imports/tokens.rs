//! Splits Rust source into the few kinds of token that paths are made of.
//!
//! Tokens, unlike a syntax tree, also show the paths inside the calls of macros.

#[derive(Debug, PartialEq)]
pub enum Token {
    Word(String),
    /// `::`
    Separator,
    /// Any other punctuation.
    Mark(char),
    /// An opening bracket, and all up to the one that closes it.
    Group(char, Vec<Token>),
}

impl Token {
    pub fn word(&self) -> Option<&str> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn is(&self, word: &str) -> bool {
        self.word() == Some(word)
    }
}

/// Leaves out comments and literals.
pub fn tokenize(text: &str) -> Vec<Token> {
    Lexer { rest: text }.group()
}

struct Lexer<'a> {
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    /// Reads up to a closing bracket, or to the end.
    fn group(&mut self) -> Vec<Token> {
        let mut tokens = Vec::new();
        loop {
            self.take_while(char::is_whitespace);
            if self.eat("//") {
                self.take_while(|char| char != '\n');
            } else if self.eat("/*") {
                self.take_until("*/");
            } else if self.eat("::") {
                tokens.push(Token::Separator);
            } else if self.rest.starts_with(is_in_word) {
                tokens.extend(self.word_or_raw_string());
            } else {
                match self.next_char() {
                    None | Some(')' | ']' | '}') => return tokens,
                    Some(bracket @ ('(' | '[' | '{')) => tokens.push(Token::Group(bracket, self.group())),
                    Some('"') => tokens.extend(quoted_path(self.string())),
                    Some('\'') => self.skip_character_or_lifetime(),
                    Some(mark) => tokens.push(Token::Mark(mark)),
                }
            }
        }
    }

    fn word_or_raw_string(&mut self) -> Option<Token> {
        let word = self.take_while(is_in_word);
        let opens_string = self.rest.trim_start_matches('#').starts_with('"');
        if matches!(word, "r" | "br" | "cr") && opens_string {
            let hashes = self.take_while(|char| char == '#');
            self.eat("\"");
            self.take_until(&format!("\"{hashes}"));
            return None;
        }
        Some(Token::Word(word.to_owned()))
    }

    /// Reads on from an opening quote, and gives what is between the quotes.
    fn string(&mut self) -> &'a str {
        let start = self.rest;
        loop {
            self.take_while(|char| char != '"' && char != '\\');
            let content = &start[..start.len() - self.rest.len()];
            if self.next_char() != Some('\\') {
                return content;
            }
            self.next_char();
        }
    }

    fn skip_character_or_lifetime(&mut self) {
        if self.eat("\\") || self.rest.chars().nth(1) == Some('\'') {
            self.next_char();
            self.take_until("'");
        } else {
            self.take_while(is_in_word);
        }
    }

    fn next_char(&mut self) -> Option<char> {
        let char = self.rest.chars().next()?;
        self.rest = &self.rest[char.len_utf8()..];
        Some(char)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|char| !accepts(char)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn take_until(&mut self, end: &str) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }
}

fn is_in_word(char: char) -> bool {
    char.is_alphanumeric() || char == '_'
}

/// Attributes name code in strings, as in `#[serde(with = "crate::api::duration")]`.
fn quoted_path(string: &str) -> Vec<Token> {
    if string.starts_with("crate::") || string.starts_with("super::") { tokenize(string) } else { Vec::new() }
}
