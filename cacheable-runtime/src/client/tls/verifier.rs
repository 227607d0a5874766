//! Checks a server's certificate as rustls does, with the two allowances that Redis set-ups need.
//!
//! - A certificate that is itself in the `ca` file is trusted, although `openssl req -x509` marks it as
//!   an authority. If it lists no names, it stands for any.
//! - A node that is announced by its address may have a certificate for the name of a seed.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::client::address::Address;
use crate::error::Error;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` if the URL turns verification off.
    standard: Option<Arc<WebPkiServerVerifier>>,
    pinned: Vec<CertificateDer<'static>>,
    seeds: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn none(provider: &CryptoProvider) -> Self {
        Self {
            standard: None,
            pinned: Vec::new(),
            seeds: Vec::new(),
            algorithms: provider.signature_verification_algorithms,
        }
    }

    pub(super) fn new(
        ca: Option<&Path>,
        seeds: &[Address],
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let (found, source) = match ca {
            None => (
                rustls_native_certs::load_native_certs(),
                "this system's trust store".to_owned(),
            ),
            Some(path) => (
                rustls_native_certs::load_certs_from_paths(Some(path), None),
                format!("the `ca` file {}", path.display()),
            ),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|_| {
                let cause = found
                    .errors
                    .first()
                    .map(|cause| format!(": {cause}"))
                    .unwrap_or_default();
                Error::config(format_args!(
                    "{source} has no PEM certificate to verify Redis with{cause}"
                ))
            })?;
        let name = |seed: &Address| match seed {
            Address::Tcp(host, _) => ServerName::try_from(host.clone()).ok(),
            #[cfg(unix)]
            Address::Unix(_) => None,
        };
        Ok(Self {
            standard: Some(standard),
            pinned: if ca.is_some() {
                found.certs
            } else {
                Vec::new()
            },
            seeds: seeds.iter().filter_map(name).collect(),
            ..Self::none(provider)
        })
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        use CertificateError::{
            Expired, ExpiredContext, NotValidForNameContext, NotValidYet, NotValidYetContext,
        };

        let Some(Err(error)) = self
            .standard
            .as_ref()
            .map(|standard| standard.verify_server_cert(own, chain, name, &[], now))
        else {
            return Ok(());
        };
        let parsed = ParsedCertificate::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
        // Its dates are checked before anything that being pinned excuses.
        let is_out_of_date = matches!(
            error,
            rustls::Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
            )
        );
        if is_out_of_date || !self.pinned.contains(own) {
            return Err(error);
        }
        match verify_server_name(&parsed, name) {
            Err(rustls::Error::InvalidCertificate(NotValidForNameContext {
                presented, ..
            })) if presented.is_empty() => Ok(()),
            named => named,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_for_a_seed = || {
            matches!(dialled, ServerName::IpAddress(_))
                && self
                    .seeds
                    .iter()
                    .any(|seed| self.verify(own, chain, seed, now).is_ok())
        };
        match self.verify(own, chain, dialled, now) {
            Err(error) if !is_for_a_seed() => Err(error),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.standard {
            Some(_) => {
                crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.standard {
            Some(_) => {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
