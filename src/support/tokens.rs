//! Bearer tokens, and the caller that each stands for.
//!
//! A line that could be a slip is refused, never guessed at: a wrong guess makes a token of a word
//! that anyone could try. No error quotes the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{blocking, without_byte_order_mark};

/// A word of this length is hardly a name.
const LONG_WORD: usize = 20;

/// A file of `TOKEN` or `NAME TOKEN` lines. It is read for every request, so an edit holds at once.
pub struct TokenFile(PathBuf);

struct Entry {
    line: usize,
    name: Option<String>,
    token: String,
}

impl TokenFile {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let file = path.clone();
        blocking(move || Self::first_token(&file)).await??;
        Ok(Self(path))
    }

    /// The token that a client sends, if it is given a server's file. It blocks.
    pub fn first_token(path: &Path) -> Result<String> {
        Ok(read(path)?.into_iter().next().with_context(|| format!("{} holds no token", path.display()))?.token)
    }

    /// The caller that `token` stands for, if any.
    pub async fn caller(&self, token: &str) -> Result<Option<String>> {
        let file = self.0.clone();
        let entries = blocking(move || read(&file)).await??;
        // Digests have one length, and every entry is compared, so timing tells nothing.
        let digest = Sha256::digest(token);
        let mut caller = None;
        for entry in entries {
            if Sha256::digest(&entry.token).ct_eq(&digest).into() {
                caller = Some(match entry.name {
                    Some(name) => format!("name:{name}"),
                    None => format!("sha256:{}", hex::encode(digest)),
                });
            }
        }
        Ok(caller)
    }
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read the token file {}", path.display()))?;
    parse(&text).with_context(|| format!("cannot use the token file {}", path.display()))
}

fn parse(text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Files that were joined each bring their own mark.
        let entry = parse_line(number, without_byte_order_mark(line));
        entries.extend(entry.with_context(|| format!("line {number}"))?);
    }
    for entry in &entries {
        if let Some(named) = entries.iter().find(|other| other.name.as_ref() == Some(&entry.token)) {
            bail!("line {}: its token is the name on line {}", entry.line, named.line);
        }
    }
    Ok(entries)
}

fn parse_line(number: usize, line: &str) -> Result<Option<Entry>> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (name, token) = match words[..] {
        [] => return Ok(None),
        [first, ..] if first.starts_with('#') => return Ok(None),
        // In `alice #s3cret`, it may as well be the token that was commented out.
        [first, _, ..] if first.contains('#') || words.iter().any(|word| word.starts_with('#')) => {
            bail!("a comment needs a line of its own")
        }
        [token] => (None, token),
        [name, token] => (Some(name), token),
        _ => bail!("it is neither `TOKEN` nor `NAME TOKEN`"),
    };
    check_token(token)?;
    match name {
        Some(name) => check_name(name, token)?,
        // As `echo "alice $TOKEN"` leaves it, if the variable is not set.
        None => ensure!(
            !(could_be_a_name(token) && line.ends_with(char::is_whitespace)),
            "it may be a name without its token; add the token, or remove the space at its end"
        ),
    }
    Ok(Some(Entry { line: number, name: name.map(str::to_owned), token: token.to_owned() }))
}

/// Such as `alice`, `team2` or `k8s-prod`.
fn could_be_a_name(word: &str) -> bool {
    let has_inner_digit = word.trim_end_matches(|c: char| c.is_ascii_digit()).contains(|c: char| c.is_ascii_digit());
    word.len() < LONG_WORD && (!has_inner_digit || word.contains(['-', '_', '.', '@']))
}

fn check_token(token: &str) -> Result<()> {
    ensure!(token.chars().all(|c| c.is_ascii_graphic()), "a token has only visible ASCII characters; save it as UTF-8");
    let is_base64 = token.len() >= LONG_WORD && BASE64_STANDARD.decode(token).is_ok();
    let is_foreign_comment = token.starts_with(';') || token.starts_with("//") && !is_base64;
    let is_heading =
        token.len() < LONG_WORD && (token.ends_with(':') || token.starts_with('[') && token.ends_with(']'));
    let is_ruler = !token.contains(|c: char| c.is_ascii_alphanumeric());
    ensure!(!is_foreign_comment && !is_heading && !is_ruler, "it is no token; start a comment or a heading with #");
    ensure!(!is_placeholder(token), "it has a placeholder or a heading in place of a token");
    Ok(())
}

/// What a template or a shell should have replaced, or the head of a column.
fn is_placeholder(token: &str) -> bool {
    let brackets = [("<", ">"), ("${", "}"), ("$(", ")"), ("{{", "}}")];
    let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    brackets.iter().any(|(open, close)| token.starts_with(open) && token.ends_with(close))
        || token.strip_prefix('$').is_some_and(is_variable)
        || ["token", "tokens", "name,token"].iter().any(|word| token.eq_ignore_ascii_case(word))
}

fn check_name(name: &str, token: &str) -> Result<()> {
    let starts_as_a_word = name.starts_with(|c: char| c.is_alphanumeric() || c == '_' || c == '@');
    ensure!(starts_as_a_word, "a name starts with a letter or a digit, and a comment with #");
    let is_name_random = name.len() >= LONG_WORD || name.contains(|c: char| c.is_ascii_digit());
    let is_token_a_word =
        token.len() < LONG_WORD && token.chars().all(|c| c.is_ascii_alphabetic() || "-_.@()".contains(c));
    let is_swapped = is_name_random && is_token_a_word && name.len() >= token.len();
    ensure!(!is_swapped, "its token looks like a name; write `NAME TOKEN`, with a token that cannot be guessed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        let entries = parse(text).unwrap().into_iter();
        entries.map(|entry| format!("{}={}", entry.name.unwrap_or_default(), entry.token)).collect()
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        for text in [
            "# operators\nalice s3cret\n0th3r\n",
            "\u{feff}# operators\r\nalice s3cret\r\n0th3r\r\n",
            "\u{feff}alice s3cret\n\u{feff}# operators\n0th3r",
            "# operators\ralice s3cret\r0th3r\r",
            "\n  #operators\n\talice \t s3cret \n\n 0th3r \n \n",
        ] {
            assert_eq!(lines(text), ["alice=s3cret", "=0th3r"], "{text:?}");
        }
    }

    #[test]
    fn what_generators_make_is_a_token() {
        for token in
            ["//8Ab3+kQ1sTx0pLm9Zq7w==", "-x_9Yq", "p#4$s;w0:rd", "0f8fad5b-d9cb-469f-a165-70867728950e", "$2y$10$Ab"]
        {
            assert_eq!(
                lines(&format!("{token}\nk8s-prod {token}")),
                [format!("={token}"), format!("k8s-prod={token}")]
            );
        }
    }

    #[test]
    fn a_slip_is_refused_by_its_line_and_not_quoted() {
        for (cause, slips) in [
            ("line of its own", &["s3cret #alice", "s3cret # alice", "s3cret# alice", "alice #s3cret"][..]),
            ("start a comment", &["//s3cret", ";s3cret", "[operators]", "operators:", "---", "alice -", "alice \"\""]),
            ("a name starts", &["// operators", "; operators", "- alice"]),
            ("without its token", &["alice ", "team2\t", "k8s-prod "]),
            ("placeholder", &["NAME TOKEN", "Berth tokens", "alice $TOKEN", "alice ${TOKEN}", "alice <s3cret>"]),
            ("looks like a name", &["s3cret alice", "s3cret (ops)", "QmVydGhCZXJSaEJlcnRoQmVy on-call"]),
            ("the name on line 1", &["bob", "alice bob"]),
            ("visible ASCII", &["a\0l\0i\0c\0e\0", "alice \u{201c}s3cret\u{201d}"]),
            ("neither", &["alice smith s3cret"]),
        ] {
            for slip in slips {
                let error = format!("{:#}", parse(&format!("bob b0b-k3y\n{slip}\n")).err().expect(slip));
                assert!(error.starts_with("line 2: ") && error.contains(cause), "{slip:?}: {error}");
                assert!(!error.contains("s3cret"), "{error}");
            }
        }
    }
}
