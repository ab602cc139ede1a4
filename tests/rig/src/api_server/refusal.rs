//! The errors of Kubernetes' API.

use serde_json::{Value, json};

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Refusal {
    pub fn new(code: u16, reason: &'static str, message: impl ToString) -> Self {
        Self { code, reason, message: message.to_string(), details: json!({}) }
    }

    pub fn not_found(plural: &str, name: &str) -> Self {
        let details = json!({"kind": plural, "name": name});
        Self { details, ..Self::new(404, "NotFound", format!("{plural} {name:?} not found")) }
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(409, "Conflict", message)
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(422, "Invalid", message)
    }

    pub fn not_simulated(what: impl std::fmt::Display) -> Self {
        Self::new(501, "NotImplemented", format!("the simulated API server lacks {what}; use the real one"))
    }

    pub fn to_status(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "metadata": {},
            "code": self.code, "reason": self.reason, "message": self.message, "details": self.details,
        })
    }
}
