//! Cipher suites and versions, by the names that Kafka's settings use.

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::ALL_CIPHER_SUITES;
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Suite(SupportedCipherSuite);

impl Suite {
    /// Those of the named suites, or of all if there are no names, that these versions use.
    pub fn choose<'a>(
        versions: &[&str],
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Self>, String> {
        let all = || ALL_CIPHER_SUITES.iter().copied().map(Self);
        let named = |name: &str| {
            all().find(|suite| suite.name() == name).ok_or_else(|| {
                let known = Vec::from_iter(all().map(Self::name)).join(", ");
                format!("{name:?} is not one of {known}")
            })
        };
        let mut suites = names.map(named).collect::<Result<Vec<_>, _>>()?;
        if suites.is_empty() {
            suites.extend(all());
        }
        suites.retain(|suite| versions.contains(&suite.version()));
        match suites.is_empty() {
            true => Err("none of them is for a version in ssl.enabled.protocols".to_owned()),
            false => Ok(suites),
        }
    }

    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    pub(super) fn provider(suites: &[Self]) -> CryptoProvider {
        CryptoProvider {
            cipher_suites: suites.iter().map(|suite| suite.0).collect(),
            ..rustls::crypto::ring::default_provider()
        }
    }

    pub(super) fn versions(suites: &[Self]) -> Vec<&'static SupportedProtocolVersion> {
        suites.iter().map(|suite| suite.0.version()).collect()
    }

    fn name(self) -> String {
        format!("{:?}", self.0.suite()).replace("TLS13_", "TLS_")
    }

    fn version(self) -> &'static str {
        match self.0 {
            SupportedCipherSuite::Tls12(_) => "TLSv1.2",
            SupportedCipherSuite::Tls13(_) => "TLSv1.3",
        }
    }
}
