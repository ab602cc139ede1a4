//! The id that a driver knows a backend's record by.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A text. There is one for each backend, and nearly all are UUIDs, so those are kept as their bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct BackendId(Form);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Uuid(Uuid),
    Other(Box<str>),
}

impl From<String> for BackendId {
    fn from(text: String) -> Self {
        let is_as_written = |uuid: &Uuid| *uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == *text;
        let uuid = Uuid::try_parse(&text).ok().filter(is_as_written);
        Self(uuid.map_or_else(|| Form::Other(text.into()), Form::Uuid))
    }
}

impl From<BackendId> for String {
    fn from(id: BackendId) -> Self {
        id.to_string()
    }
}

impl Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Uuid(uuid) => uuid.fmt(f),
            Form::Other(text) => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_stays_as_it_is() {
        let uuid = "0123abcd-0000-4000-8000-00000000abcd";
        for text in
            [uuid.to_owned(), uuid.to_uppercase(), uuid.replace('-', ""), String::new(), "ensureBackend(1)".into()]
        {
            assert_eq!(BackendId::from(text.clone()).to_string(), text);
        }
    }
}
