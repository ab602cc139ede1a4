//! A rule's certificates. Inline ones are logged as a digest, and read from the object for each call.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

pub const SETTING: &str = "tls";
pub const MODES: [&str; 2] = ["unidirectional", "mutual"];
const MAX_ID_BYTES: usize = 128;

/// What the log has in place of certificates that are inline.
#[derive(Serialize, Deserialize)]
pub struct Digested {
    mode: String,
    sha256: String,
}

/// It has no `Debug`, since it can hold a private key.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    mode: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_server_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_server_key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_server_content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_ca_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cert_client_ca_name: String,
    #[serde(rename(deserialize = "certCilentCaContent"), skip_serializing_if = "String::is_empty")]
    cert_client_ca_content: String,
}

impl Tls {
    /// The error never quotes a value.
    pub fn check(&self) -> Result<(), &'static str> {
        let has_all = |fields: &[&String]| fields.iter().all(|field| !field.is_empty());
        let has_server = !self.cert_id.is_empty()
            || has_all(&[&self.cert_server_name, &self.cert_server_key, &self.cert_server_content]);
        let has_ca = !self.cert_ca_id.is_empty() || has_all(&[&self.cert_client_ca_name, &self.cert_client_ca_content]);
        // Ids are logged, so a key that was pasted into the wrong field must not pass for one.
        let is_id = |id: &str| id.len() <= MAX_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic());
        if !MODES.contains(&self.mode.as_str()) {
            Err("tls.mode must be unidirectional or mutual")
        } else if !has_server {
            Err("tls needs certId, or all of certServerName, certServerKey and certServerContent")
        } else if self.mode == "mutual" && !has_ca {
            Err("mutual tls needs certCaId, or both certClientCaName and certCilentCaContent")
        } else if !is_id(&self.cert_id) || !is_id(&self.cert_ca_id) {
            Err("tls.certId and tls.certCaId must be ids")
        } else {
            Ok(())
        }
    }

    /// What drivers get: an id wins over an inline certificate, and only mutual TLS has a CA.
    pub fn whole(&self) -> String {
        let pick = |is_used: bool, field: &String| if is_used { field.clone() } else { String::new() };
        let is_inline = self.cert_id.is_empty();
        let is_mutual = self.mode == "mutual";
        let is_ca_inline = is_mutual && self.cert_ca_id.is_empty();
        let used = Self {
            mode: self.mode.clone(),
            cert_id: self.cert_id.clone(),
            cert_server_name: pick(is_inline, &self.cert_server_name),
            cert_server_key: pick(is_inline, &self.cert_server_key),
            cert_server_content: pick(is_inline, &self.cert_server_content),
            cert_ca_id: pick(is_mutual, &self.cert_ca_id),
            cert_client_ca_name: pick(is_ca_inline, &self.cert_client_ca_name),
            cert_client_ca_content: pick(is_ca_inline, &self.cert_client_ca_content),
        };
        json!(used).to_string()
    }

    /// What the log gets.
    pub fn setting(&self) -> String {
        let has_inline_part = self.cert_id.is_empty() || self.mode == "mutual" && self.cert_ca_id.is_empty();
        if has_inline_part {
            json!(Digested { mode: self.mode.clone(), sha256: hex::encode(Sha256::digest(self.whole())) }).to_string()
        } else {
            self.whole()
        }
    }
}
