//! Bearer tokens, and the caller that each stands for.
//!
//! A line that could be a slip is refused, never guessed at: a wrong guess makes a token of a word
//! that anyone could try. No error quotes the file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{blocking, without_byte_order_mark};

/// A word of this length is hardly a name.
const LONG_WORD: usize = 20;

/// A file of `TOKEN`, `NAME TOKEN` or `NAME TOKEN namespaces=a,b` lines. It is read for every request, so an edit
/// holds at once.
pub struct TokenFile {
    path: PathBuf,
    has_teams: bool,
}

struct Entry {
    line: usize,
    name: Option<String>,
    token: String,
    namespaces: Option<BTreeSet<String>>,
}

/// Whom a token stands for.
pub struct Bearer {
    pub caller: String,
    /// `None` if it is not limited to any.
    pub namespaces: Option<BTreeSet<String>>,
}

impl TokenFile {
    /// For a server that cannot limit a token to namespaces, and so refuses a file that does.
    pub async fn open(path: PathBuf) -> Result<Self> {
        Self { path, has_teams: false }.checked().await
    }

    pub async fn open_with_teams(path: PathBuf) -> Result<Self> {
        Self { path, has_teams: true }.checked().await
    }

    async fn checked(self) -> Result<Self> {
        ensure!(!self.entries().await?.is_empty(), "{} holds no token", self.path.display());
        Ok(self)
    }

    async fn entries(&self) -> Result<Vec<Entry>> {
        let file = self.path.clone();
        let entries = blocking(move || read(&file)).await??;
        if let Some(limited) = entries.iter().find(|entry| entry.namespaces.is_some() && !self.has_teams) {
            let (file, line) = (self.path.display(), limited.line);
            bail!("cannot use the token file {file}: line {line}: only a token for the history can have namespaces");
        }
        Ok(entries)
    }

    /// The token that a client sends, if it is given a server's file. It blocks.
    pub fn first_token(path: &Path) -> Result<String> {
        Ok(read(path)?.into_iter().next().with_context(|| format!("{} holds no token", path.display()))?.token)
    }

    /// The first in a file's text that is not limited to namespaces.
    pub fn operators_token(text: &str) -> Result<Option<String>> {
        Ok(parse(text)?.into_iter().find(|entry| entry.namespaces.is_none()).map(|entry| entry.token))
    }

    /// The caller that `token` stands for, if any.
    pub async fn caller(&self, token: &str) -> Result<Option<String>> {
        Ok(self.bearer(token).await?.map(|bearer| bearer.caller))
    }

    pub async fn bearer(&self, token: &str) -> Result<Option<Bearer>> {
        // Digests have one length, and every entry is compared, so timing tells nothing.
        let digest = Sha256::digest(token);
        let mut bearer = None;
        for entry in self.entries().await? {
            if Sha256::digest(&entry.token).ct_eq(&digest).into() {
                let caller = match entry.name {
                    Some(name) => format!("name:{name}"),
                    None => format!("sha256:{}", hex::encode(digest)),
                };
                bearer = Some(Bearer { caller, namespaces: entry.namespaces });
            }
        }
        Ok(bearer)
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
        if let Some(twin) = entries.iter().find(|it| it.token == entry.token && it.namespaces != entry.namespaces) {
            bail!("line {}: its token is also on line {}, with other namespaces", twin.line, entry.line);
        }
    }
    for pair in entries.windows(2) {
        if let [Entry { namespaces: Some(_), .. }, next] = pair
            && could_be_more_namespaces(next)
        {
            bail!("line {}: it may belong to the namespaces above it; join the lines, or give it a name", next.line);
        }
    }
    Ok(entries)
}

fn parse_line(number: usize, line: &str) -> Result<Option<Entry>> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (name, token, namespaces) = match words[..] {
        [] => return Ok(None),
        [first, ..] if first.starts_with('#') => return Ok(None),
        // In `alice #s3cret`, it may as well be the token that was commented out.
        [first, _, ..] if first.contains('#') || words.iter().any(|word| word.starts_with('#')) => {
            bail!("a comment needs a line of its own")
        }
        [token] => (None, token, None),
        [name, token] => (Some(name), token, None),
        [name, token, ref rest @ ..] => (Some(name), token, Some(rest.join(" "))),
    };
    let is_misplaced = name.into_iter().chain([token]).any(could_be_a_limit);
    ensure!(!is_misplaced, "namespaces come third, after a space: `NAME TOKEN namespaces=a,b`");
    let namespaces = namespaces.as_deref().map(parse_namespaces).transpose()?;
    check_token(token)?;
    match name {
        Some(name) => check_name(name, token)?,
        // As `echo "alice $TOKEN"` leaves it, if the variable is not set.
        None => ensure!(
            !(could_be_a_name(token) && line.ends_with(char::is_whitespace)),
            "it may be a name without its token; add the token, or remove the space at its end"
        ),
    }
    Ok(Some(Entry { line: number, name: name.map(str::to_owned), token: token.to_owned(), namespaces }))
}

fn parse_namespaces(text: &str) -> Result<BTreeSet<String>> {
    ensure!(text.is_ascii(), "its namespaces have a character that is not ASCII, such as a full-width = or comma");
    let Some((_, list)) = text.split_once('=').filter(|(key, _)| key.trim() == "namespaces") else {
        bail!("it is neither `TOKEN`, `NAME TOKEN` nor `NAME TOKEN namespaces=a,b`");
    };
    let names: BTreeSet<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
    ensure!(!names.contains(""), "a namespace is missing, after the = or beside a comma");
    ensure!(
        names.iter().all(|name| is_namespace(name)),
        "a namespace has only lower-case letters, digits and -, with no quotes or wildcards, and commas between"
    );
    Ok(names)
}

fn is_namespace(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// Such as `namespaces=a`, `ns=a,b` or `namespaces:a`, also where it has run into the token.
fn could_be_a_limit(word: &str) -> bool {
    let lower_case = word.to_ascii_lowercase();
    let has_keyword =
        ["namespaces=", "namespace=", "namespaces:", "namespace:"].iter().any(|it| lower_case.contains(it));
    let assigns_a_list = word.rsplit_once('=').is_some_and(|(_, list)| list.split(',').any(is_namespace));
    has_keyword || assigns_a_list || lower_case.ends_with("namespaces")
}

/// Whether a line may be the rest of a list that an editor has wrapped.
fn could_be_more_namespaces(entry: &Entry) -> bool {
    let is_list = |word: &str| word.split(',').all(|name| name.is_empty() || is_namespace(name));
    match &entry.name {
        None => {
            let is_hex =
                entry.token.len() >= LONG_WORD && entry.token.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            is_list(&entry.token) && !is_hex
        }
        Some(name) => name.contains(',') && is_list(name) && is_list(&entry.token),
    }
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
    fn a_team_has_the_same_namespaces_however_they_were_typed() {
        for limit in ["namespaces=a,b-2", "namespaces=b-2, a \r", "\tnamespaces = a , b-2", "namespaces=a,b-2,a"] {
            let entries = parse(&format!("shop s3cret {limit}\nops 0th3r\n")).unwrap();
            assert_eq!(entries[0].namespaces, Some(["a".into(), "b-2".into()].into()), "{limit:?}");
            assert_eq!(entries[1].namespaces, None);
        }
    }

    #[test]
    fn a_wrapped_line_gives_no_token_that_reads_more() {
        let line = "shop s3cret namespaces=red, green,payments-production-eu";
        for at in 1..line.len() {
            let (first, second) = line.split_at(at);
            let entries = parse(&format!("{first}\n{second}\n")).unwrap_or_default();
            // A name that is cut in two leaves a bare word, as it does in a file without teams.
            let is_name = |entry: &Entry| at < "shop".len() && entry.line == 1;
            assert!(entries.iter().all(|entry| entry.namespaces.is_some() || is_name(entry)), "{first:?} {second:?}");
        }
    }

    #[tokio::test]
    async fn a_server_without_teams_refuses_a_teams_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "ops 0th3r\n").unwrap();
        let tokens = TokenFile::open(file.path().into()).await.unwrap();
        std::fs::write(&file, "ops 0th3r\nshop s3cret namespaces=a\n").unwrap();
        assert!(
            tokens.caller("s3cret").await.unwrap_err().to_string().contains("line 2: only a token for the history")
        );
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
            ("neither", &["alice smith s3cret", "shop s3cret a,b", "shop s3cret ns=a", "shop s3cret namespaces a"]),
            (
                "come third",
                &[
                    "shop namespaces=a",
                    "s3cret namespaces=a",
                    "namespaces=a",
                    "shop ns=a,b",
                    "shop namepsaces=a",
                    "shop namespaces:a",
                    "shop Namespaces=A",
                    "shop namespaces=",
                    "shop s3cretnamespaces=a",
                    "shop s3cret,namespaces=a",
                    "shop namespaces=a s3cret",
                    "namespaces=a s3cret",
                    "shop namespaces=a, b",
                ],
            ),
            ("is missing", &["shop s3cret namespaces=", "shop s3cret namespaces=a,", "shop s3cret namespaces=a,,b"]),
            ("no quotes", &["shop s3cret namespaces=*", "shop s3cret namespaces=a b", "shop s3cret namespaces=$NS"]),
            ("full-width", &["shop s3cret namespaces=a\u{ff0c}b", "shop s3cret namespaces\u{ff1d}a"]),
            ("line of its own", &["shop s3cret #namespaces=a", "shop s3cret # namespaces=a"]),
            ("also on line 1", &["shop b0b-k3y namespaces=a"]),
        ] {
            for slip in slips {
                let error = format!("{:#}", parse(&format!("bob b0b-k3y\n{slip}\n")).err().expect(slip));
                assert!(error.starts_with("line 2: ") && error.contains(cause), "{slip:?}: {error}");
                assert!(!error.contains("s3cret"), "{error}");
            }
        }
    }
}
