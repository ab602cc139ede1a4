//! An API server's address and credentials.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;
use uuid::Uuid;

/// Its files are in `dir`.
pub(crate) struct Access {
    pub dir: PathBuf,
    pub address: SocketAddr,
    pub admin_token: String,
    certificate: String,
}

impl Access {
    /// The certificate is valid for `address` and for `other_names`.
    pub fn create(dir: &Path, address: SocketAddr, other_names: &[&str]) -> Result<Self> {
        let mut names = vec![address.ip().to_string()];
        names.extend(other_names.iter().map(ToString::to_string));
        // Left to itself the API server makes RSA keys, which is far slower.
        let serving = rcgen::generate_simple_self_signed(names)?;
        let signing = rcgen::KeyPair::generate()?;
        let admin_token = Uuid::new_v4().to_string();
        let access = Self { dir: dir.to_owned(), address, certificate: serving.cert.pem(), admin_token };
        access.write("apiserver.crt", &access.certificate)?;
        access.write("apiserver.key", &serving.signing_key.serialize_pem())?;
        access.write("service-account.key", &signing.serialize_pem())?;
        access.write("service-account.pub", &signing.public_key_pem())?;
        access.write("tokens.csv", &format!("{},admin,admin,system:masters\n", access.admin_token))?;
        Ok(access)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The flags that give these files to kube-apiserver.
    pub fn api_server_flags(&self) -> [String; 5] {
        [
            ("--tls-cert-file", "apiserver.crt"),
            ("--tls-private-key-file", "apiserver.key"),
            ("--service-account-key-file", "service-account.pub"),
            ("--service-account-signing-key-file", "service-account.key"),
            ("--token-auth-file", "tokens.csv"),
        ]
        .map(|(flag, file)| format!("{flag}={}", self.dir.join(file).display()))
    }

    pub fn write_kubeconfig(&self, name: &str, token: &str, namespace: &str) -> Result<PathBuf> {
        let authority = ByteString(self.certificate.clone().into_bytes());
        let cluster = json!({"server": self.url(), "certificate-authority-data": authority});
        let context = json!({"cluster": "sandbox", "user": "sandbox", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token.trim()}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        });
        self.write(name, &format!("{config:#}\n"))
    }

    fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| file.write_all(contents.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

pub(crate) async fn connect(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}
