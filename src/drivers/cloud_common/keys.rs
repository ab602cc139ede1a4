//! On whose behalf requests are sent.

use std::sync::Arc;

use crate::cluster::SecretData;
use crate::drivers::DriverContext;

/// Where the credentials come from.
#[derive(Clone)]
pub enum Keys {
    /// A pool's Secret.
    InSecret { context: Arc<dyn DriverContext>, name: String },
    /// For a program that is not the controller, and so has no Lease.
    Standalone(Arc<dyn Fn() -> Result<Credentials, String> + Send + Sync>),
}

impl Keys {
    /// As they are now.
    pub fn credentials(&self) -> Result<Credentials, String> {
        match self {
            Self::InSecret { context, name } => {
                Credentials::parse(&*context.secret(name)?).map_err(|cause| format!("Secret {name}: {cause}"))
            }
            Self::Standalone(read) => read(),
        }
    }

    pub(super) async fn wait_for_lease(&self) {
        if let Self::InSecret { context, .. } = self {
            context.wait_for_lease().await;
        }
    }
}

/// It has no `Debug`, so that it cannot be logged.
pub struct Credentials {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Credentials {
    pub const KEYS: [&str; 3] = ["accessKeyId", "accessKeySecret", "securityToken"];

    pub fn parse(data: &SecretData) -> Result<Self, String> {
        // A value that came from a file usually ends in a newline.
        let [id, secret, token] = Self::KEYS.map(|key| {
            let value = data.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
            value.map(str::to_owned).ok_or_else(|| format!("{key} is missing"))
        });
        Ok(Self { id: id?, secret: secret?, token: token.ok() })
    }

    /// Some refusals quote the request.
    pub(super) fn scrub(&self, message: String) -> String {
        let secrets = self.token.iter().chain([&self.secret, &self.id]);
        secrets.fold(message, |message, secret| message.replace(secret, "[hidden]"))
    }
}
