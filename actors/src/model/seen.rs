use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Past this, further changes are not named.
const MAX_BYTES: usize = 300;
const MORE: &str = "; and more";

/// The watch events behind an observation. It is empty if an earlier record is the cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// Such as "pod/team-a/lobby-0 was deleted".
    pub what: Arc<str>,
    /// The field manager that made the change. If there were several, `what` names each.
    pub manager: Option<Arc<str>>,
}

impl Seen {
    pub fn new(what: impl Into<Arc<str>>) -> Self {
        Self { what: what.into(), manager: None }
    }

    pub fn is_empty(&self) -> bool {
        self.what.is_empty()
    }

    /// Both, for one observation that follows from both.
    pub fn and(&self, later: &Self) -> Self {
        if self.is_empty() {
            return later.clone();
        }
        let (earlier_text, later_text) = (self.to_string(), later.to_string());
        if later.is_empty() || earlier_text.ends_with(MORE) || earlier_text.split("; ").any(|it| it == later_text) {
            self.clone()
        } else if earlier_text.len() > MAX_BYTES {
            Self::new(earlier_text + MORE)
        } else if self.manager == later.manager {
            Self { what: format!("{earlier_text}; {}", later.what).into(), manager: later.manager.clone() }
        } else {
            Self::new(format!("{earlier_text}; {later_text}"))
        }
    }
}

impl Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        if let Some(manager) = &self.manager {
            write!(f, " by {manager}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by(what: &str, manager: &str) -> Seen {
        Seen { what: what.into(), manager: Some(manager.into()) }
    }

    #[test]
    fn each_change_keeps_its_own_manager() {
        let both = by("a was changed", "helm").and(&by("b was changed", "kubectl"));
        assert_eq!(both, Seen::new("a was changed by helm; b was changed by kubectl"));
        assert_eq!(both.and(&by("a was changed", "helm")).and(&Seen::default()), both);
        let same = by("a was changed", "helm").and(&by("b was added", "helm"));
        assert_eq!(same, by("a was changed by helm; b was added", "helm"));
    }

    #[test]
    fn a_thousand_changes_stay_short() {
        let all = (0..1000).fold(Seen::default(), |all, pod| all.and(&Seen::new(format!("pod-{pod} was deleted"))));
        assert!(all.what.starts_with("pod-0 was deleted; ") && all.what.ends_with(MORE) && all.what.len() < 400);
    }
}
