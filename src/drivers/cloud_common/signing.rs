//! The three clouds' signatures, which all start from one canonical form of the request.

use std::collections::BTreeMap;

use hmac::{Hmac, Mac};
use http::Method;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::Credentials;

/// A request, with only the headers that are to be signed.
#[derive(Clone, Default)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// By lower-case name.
    pub headers: BTreeMap<&'static str, String>,
    pub body: String,
}

impl Request {
    pub fn query_string(&self) -> String {
        let pairs = self.query.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value)));
        pairs.collect::<Vec<_>>().join("&")
    }

    /// The signed headers' names, and the digest of the canonical form.
    fn canonical(&self, path: &str) -> (String, String) {
        let names = self.headers.keys().copied().collect::<Vec<_>>().join(";");
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}:{}\n", value.trim())).collect();
        let form = [self.method.as_str(), path, &self.query_string(), &headers, &names, &digest(&self.body)].join("\n");
        (names, digest(&form))
    }

    pub fn sign_for_tencent(&mut self, service: &str, credentials: &Credentials, now: Timestamp) {
        let date = now.strftime("%F").to_string();
        let time = now.as_second().to_string();
        let (names, form) = self.canonical(&self.path);
        let scope = format!("{date}/{service}/tc3_request");
        let key = scope.split('/').fold(format!("TC3{}", credentials.secret).into_bytes(), |key, part| mac(&key, part));
        let signature = hex::encode(mac(&key, &format!("TC3-HMAC-SHA256\n{time}\n{scope}\n{form}")));
        let id = &credentials.id;
        let proof = format!("TC3-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}");
        self.headers.extend([("authorization", proof), ("x-tc-timestamp", time)]);
        self.headers.extend(credentials.token.clone().map(|token| ("x-tc-token", token)));
    }

    pub fn sign_for_alibaba(&mut self, nonce: String, credentials: &Credentials, now: Timestamp) {
        self.headers.extend([
            ("x-acs-date", now.strftime("%FT%TZ").to_string()),
            ("x-acs-signature-nonce", nonce),
            ("x-acs-content-sha256", digest(&self.body)),
        ]);
        self.headers.extend(credentials.token.clone().map(|token| ("x-acs-security-token", token)));
        let (names, form) = self.canonical(&self.path);
        let signature = hex::encode(mac(credentials.secret.as_bytes(), &format!("ACS3-HMAC-SHA256\n{form}")));
        let proof =
            format!("ACS3-HMAC-SHA256 Credential={},SignedHeaders={names},Signature={signature}", credentials.id);
        self.headers.insert("authorization", proof);
    }

    pub fn sign_for_huawei(&mut self, credentials: &Credentials, now: Timestamp) {
        let date = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        self.headers.insert("x-sdk-date", date.clone());
        self.headers.extend(credentials.token.clone().map(|token| ("x-security-token", token)));
        let (names, form) = self.canonical(&format!("{}/", self.path));
        let signature = hex::encode(mac(credentials.secret.as_bytes(), &format!("SDK-HMAC-SHA256\n{date}\n{form}")));
        let proof = format!("SDK-HMAC-SHA256 Access={}, SignedHeaders={names}, Signature={signature}", credentials.id);
        self.headers.insert("authorization", proof);
    }
}

pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn mac(key: &[u8], message: &str) -> Vec<u8> {
    // HMAC takes a key of any length, so the default is never used.
    let keyed = Hmac::<Sha256>::new_from_slice(key);
    keyed.map(|mac| mac.chain_update(message).finalize().into_bytes().to_vec()).unwrap_or_default()
}

/// As RFC 3986 has it, which is not how forms are encoded.
pub fn escape(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);

    fn credentials() -> Credentials {
        Credentials { id: "testid".into(), secret: "testsecret".into(), token: None }
    }

    fn request(method: Method, path: &str, query: &[(&str, &str)], headers: &[(&'static str, &str)]) -> Request {
        let query = query.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let headers = headers.iter().map(|&(name, value)| (name, value.into())).collect();
        Request { method, path: path.into(), query, headers, body: String::new() }
    }

    fn signature(request: &Request) -> &str {
        request.headers["authorization"].rsplit_once("Signature=").unwrap().1
    }

    #[test]
    fn tencent_matches_its_vector() {
        let headers = [("content-type", "application/json"), ("host", "clb.tencentcloudapi.com")];
        let mut request = Request { body: r#"{"Limit":1}"#.into(), ..request(Method::POST, "/", &[], &headers) };
        request.sign_for_tencent("clb", &credentials(), NOW);
        assert_eq!(signature(&request), "1defc1b3f09c48d015b078ca7369936a99c20527837803339a81ff9cfc66db26");
    }

    #[test]
    fn alibaba_matches_its_vector() {
        let headers =
            [("host", "slb.aliyuncs.com"), ("x-acs-action", "DescribeLoadBalancers"), ("x-acs-version", "2014-05-15")];
        let mut request = request(Method::POST, "/", &[("RegionId", "cn-hangzhou"), ("Tag.1.Key", "a b/*~")], &headers);
        request.sign_for_alibaba("n1".into(), &credentials(), NOW);
        assert_eq!(signature(&request), "12fa21b9281de14fd7d0919baa0f82c9be80606fdfd19075ad81ae6d395d055e");
    }

    #[test]
    fn huawei_matches_its_vector() {
        let headers = [("host", "elb.cn-north-4.myhuaweicloud.com")];
        let mut request = request(Method::GET, "/v3/p1/elb/loadbalancers", &[("limit", "1")], &headers);
        request.sign_for_huawei(&credentials(), NOW);
        assert_eq!(signature(&request), "2db78585635692778f34aba221988b1ca31cd0d1b4e7bc4525bae184334abdd6");
    }
}
