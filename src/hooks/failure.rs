//! The wording of the failures that LBCF's statuses tell apart.
//!
//! The log keeps only a failure's text, so that text is written and read here and nowhere else.

use url::Url;

/// How the message about a reply with an unknown `status` starts.
pub const UNKNOWN_STATUS: &str = "the reply's status is";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The call got no usable answer.
    NoAnswer,
    /// The reply's `status` is none of the protocol's three.
    UnknownStatus,
    /// The driver said no, or Berth could not make the call.
    Other,
}

pub(super) fn no_answer(hook: &str, url: &Url, why: &str) -> String {
    format!("{hook} at {}: {why}", url.origin().ascii_serialization())
}

pub(super) fn unknown_status(status: &str) -> String {
    let shown = &status[..status.floor_char_boundary(40)];
    format!("{UNKNOWN_STATUS} {shown:?}, not Succ, Fail or Running")
}

impl Failure {
    pub(crate) fn of(message: &str) -> Self {
        let after_hook = message.trim_start_matches(|char: char| char.is_ascii_alphabetic());
        if message.starts_with(UNKNOWN_STATUS) {
            Self::UnknownStatus
        } else if after_hook.starts_with(" at http") {
            Self::NoAnswer
        } else {
            Self::Other
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_is_read_back_from_its_text() {
        let url = Url::parse("https://driver.example:8443/hooks").unwrap();
        assert_eq!(Failure::of(&no_answer("createLoadBalancer", &url, "HTTP 500")), Failure::NoAnswer);
        assert_eq!(Failure::of(&unknown_status("OK")), Failure::UnknownStatus);
        assert_eq!(Failure::of("quota exceeded"), Failure::Other);
    }

    #[test]
    fn a_drivers_own_words_do_not_pass_for_a_missing_answer() {
        assert_eq!(Failure::of("there is no LoadBalancer at http://cloud.example"), Failure::Other);
    }
}
