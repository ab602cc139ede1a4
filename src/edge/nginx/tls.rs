//! Certificates and keys, checked before nginx sees them. No error here quotes its input.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;

use super::place::is_made_of;
use crate::hooks::server::decode_secret;
use crate::support::without_byte_order_mark;

const MAX_PEM_BYTES: usize = 256 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tls {
    /// The certificate chain and its key.
    pub identity: Pem,
    /// The `certId` that names the file of `identity`, if it came from one.
    pub identity_id: Option<String>,
    /// Present when clients must show a certificate.
    pub client_ca: Option<Pem>,
    /// The `certCaId` that names the file of `client_ca`, if it came from one.
    pub client_ca_id: Option<String>,
}

/// PEM text, written anew from what was parsed. It has no `Debug`, because it can hold a key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pem(Arc<str>);

impl Pem {
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Named by content, so a new certificate is a new configuration.
    pub fn file_name(&self) -> String {
        format!("{}.pem", hex::encode(Sha256::digest(self.as_bytes())))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attribute {
    mode: Mode,
    cert_id: Option<String>,
    cert_ca_id: Option<String>,
    cert_server_content: Option<String>,
    cert_server_key: Option<String>,
    #[serde(alias = "certCilentCaContent")]
    cert_client_ca_content: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Unidirectional,
    Mutual,
}

impl Tls {
    /// Reads named certificates now, so that a later change to `directory` cannot break a reload.
    pub fn parse(json: &str, directory: Option<&Path>) -> Result<Self> {
        let tls: Attribute = decode_secret(json.as_bytes())?;
        let given = |value: Option<String>| value.filter(|text| !text.is_empty());
        let inline = given(tls.cert_server_content).zip(given(tls.cert_server_key));
        let identity_id = given(tls.cert_id);
        let identity = match (&identity_id, inline) {
            (Some(id), _) => named_identity(directory, id)?,
            (None, Some((chain, key))) => identity(&chain, &key)?,
            (None, None) => bail!("give certId, or certServerContent and certServerKey"),
        };
        let (client_ca, client_ca_id) = match (tls.mode, given(tls.cert_ca_id), given(tls.cert_client_ca_content)) {
            (Mode::Unidirectional, ..) => (None, None),
            (Mode::Mutual, Some(id), _) => (Some(named_client_ca(directory, &id)?), Some(id)),
            (Mode::Mutual, None, Some(pem)) => (Some(client_ca(&pem)?), None),
            (Mode::Mutual, None, None) => bail!("mutual needs certCaId or certClientCaContent"),
        };
        Ok(Self { identity, identity_id, client_ca, client_ca_id })
    }

    /// With what its named files hold now.
    pub fn read_again(&self, directory: Option<&Path>) -> Result<Self> {
        let mut tls = self.clone();
        if let Some(id) = &self.identity_id {
            tls.identity = named_identity(directory, id)?;
        }
        if let Some(id) = &self.client_ca_id {
            tls.client_ca = Some(named_client_ca(directory, id)?);
        }
        Ok(tls)
    }
}

fn named_identity(directory: Option<&Path>, id: &str) -> Result<Pem> {
    let pem = read_named(directory, id).context("certId")?;
    identity(&pem, &pem)
}

fn named_client_ca(directory: Option<&Path>, id: &str) -> Result<Pem> {
    client_ca(&read_named(directory, id).context("certCaId")?)
}

fn client_ca(pem: &str) -> Result<Pem> {
    Ok(Pem(encode_chain(&certificates(pem).context("client CA")?).into()))
}

fn read_named(directory: Option<&Path>, id: &str) -> Result<String> {
    let directory = directory.context("the driver runs without --certificate-dir")?;
    ensure!(
        id.len() <= 128 && !id.starts_with('.') && is_made_of(id, "-_."),
        "must be a name of letters, digits and -_."
    );
    let file = format!("{id}.pem");
    let text = fs::read_to_string(directory.join(&file)).with_context(|| format!("cannot read {file}"))?;
    Ok(without_byte_order_mark(&text).to_owned())
}

fn identity(chain: &str, key: &str) -> Result<Pem> {
    let chain = certificates(chain).context("server certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("the server key is not an unencrypted PEM private key")?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let pem = encode_chain(&chain) + &encode(label, key.secret_der());
    CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
        .context("the server key does not fit the certificate")?;
    Ok(Pem(pem.into()))
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    ensure!(pem.len() <= MAX_PEM_BYTES, "longer than {MAX_PEM_BYTES} bytes");
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).context("not a PEM certificate")?;
    let (_, malformed) = RootCertStore::empty().add_parsable_certificates(chain.iter().cloned());
    ensure!(malformed == 0, "not an X.509 certificate");
    Ok(chain)
}

fn encode_chain(chain: &[CertificateDer]) -> String {
    chain.iter().map(|certificate| encode("CERTIFICATE", certificate)).collect()
}

pub fn encode(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
