//! Why a request to the API server failed.

use super::NAMESPACES;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub message: String,
    /// Whether the object's namespace is being deleted, or does not exist.
    pub lacks_namespace: bool,
}

impl ApiError {
    pub fn other(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string(), lacks_namespace: false }
    }

    pub fn new(code: u16, message: impl ToString) -> Self {
        Self { code: Some(code), ..Self::other(message) }
    }

    /// From an answer with this HTTP status. A proxy's is plain text.
    pub(super) fn of_reply(code: u16, body: &[u8]) -> Self {
        match serde_json::from_slice::<kube::core::Status>(body) {
            Ok(status) if !status.message.is_empty() => {
                Self { code: Some(code), ..kube::Error::Api(status.into()).into() }
            }
            _ => Self::new(code, format!("the API server answered {code}: {}", String::from_utf8_lossy(body).trim())),
        }
    }

    /// Whether the server has said no, or nothing in time. A conflict only means that the caller was behind.
    pub fn is_refusal(&self) -> bool {
        self.code.is_some() && !self.is_conflict()
    }

    pub fn is_silence(&self) -> bool {
        self.code == Some(408)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// The object changed or appeared since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let lacks_namespace = status.details.as_ref().is_some_and(|details| {
                    let is_missing = status.code == 404 && details.kind == NAMESPACES.plural;
                    is_missing || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
                });
                Self { code: Some(status.code), message: status.message, lacks_namespace }
            }
            other => Self::other(anyhow::Error::from(other).root_cause()),
        }
    }
}
