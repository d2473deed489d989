//! Throwaway certificates and tokens for tests and benchmarks. Every key is a new P-256 key.
//!
//! Callers pass constants, so a failure is a panic.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use serde_json::{Value, json};

/// A certificate and its PKCS #8 key.
#[derive(Clone)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: String,
}

impl Identity {
    /// A server that is its own authority, as `openssl req -x509` makes one.
    pub fn self_signed(hosts: &[&str]) -> Self {
        let (mut params, key) = (params(hosts[0], hosts), new_key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self {
            cert_pem: params.self_signed(&key).expect("it is valid").pem(),
            key_pem: key.serialize_pem(),
        }
    }

    /// The certificate, then the key.
    pub fn pair(&self) -> (&str, &str) {
        (&self.cert_pem, &self.key_pem)
    }
}

/// A root certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("it is valid"))
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// For these names or IP addresses, of which the first is its common name. It is good for a
    /// client too, as nodes dial each other.
    pub fn server(&self, hosts: &[&str]) -> Identity {
        self.sign(server_params(hosts))
    }

    pub fn expired_server(&self, hosts: &[&str]) -> Identity {
        self.sign(expired(server_params(hosts)))
    }

    /// Its subject is `CN=` and the name.
    pub fn client(&self, common_name: &str) -> Identity {
        self.sign(client_params(common_name))
    }

    pub fn expired_client(&self, common_name: &str) -> Identity {
        self.sign(expired(client_params(common_name)))
    }

    fn sign(&self, mut params: CertificateParams) -> Identity {
        params.use_authority_key_identifier_extension = true;
        let key = new_key();
        Identity {
            cert_pem: params.signed_by(&key, &self.0).expect("it is valid").pem(),
            key_pem: key.serialize_pem(),
        }
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("the system has randomness")
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts = Vec::from_iter(hosts.iter().map(|host| (*host).to_owned()));
    let mut params = CertificateParams::new(hosts).expect("hosts are ASCII");
    params.distinguished_name = DistinguishedName::new();
    (params.distinguished_name).push(DnType::CommonName, common_name);
    params
}

fn server_params(hosts: &[&str]) -> CertificateParams {
    let mut params = params(hosts[0], hosts);
    params.extended_key_usages = vec![ServerAuth, ClientAuth];
    params
}

fn client_params(common_name: &str) -> CertificateParams {
    let mut params = params(common_name, &[]);
    params.extended_key_usages = vec![ClientAuth];
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}

/// An identity provider that signs JSON Web Tokens with ES256.
pub struct Issuer(KeyPair);

impl Default for Issuer {
    fn default() -> Self {
        Self::new()
    }
}

impl Issuer {
    pub fn new() -> Self {
        Self(new_key())
    }

    /// A key set with its one key.
    pub fn jwks(&self) -> String {
        // An uncompressed point: a tag, then x and y.
        let (x, y) = self.0.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        let key = json!({
            "kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": self.kid(), "x": x, "y": y,
        });
        json!({ "keys": [key] }).to_string()
    }

    /// A token with exactly these claims.
    pub fn token(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.kid());
        let key = EncodingKey::from_ec_der(self.0.serialized_der());
        jsonwebtoken::encode(&header, claims, &key).expect("the key is P-256")
    }

    /// No two issuers have the same.
    pub fn kid(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(&self.0.public_key_raw()[1..10])
    }
}
