//! Sets TLS up from a URL's parameters.

mod verifier;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, InconsistentKeys};

use self::verifier::Verifier;
use super::address::Address;
use crate::error::Error;

const OTHER_SCHEME: &str = "if that port does not speak TLS, use redis://";

pub(crate) struct Settings {
    pub(super) ca: Option<PathBuf>,
    pub(super) cert: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) server_name: Option<String>,
    /// A server that they name may show a certificate for one of them.
    pub(super) seeds: Vec<Address>,
    pub(super) verifies: bool,
}

#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
    has_certificate: bool,
}

impl Tls {
    pub(crate) fn new(settings: Settings) -> Result<Self, Error> {
        let bad_name = |_| Error::config("invalid cache URL: `server_name` is not a host name");
        let server_name = settings
            .server_name
            .map(ServerName::try_from)
            .transpose()
            .map_err(bad_name)?;
        // Named here, because rustls panics when it has to choose among none or several.
        #[allow(deprecated, reason = "ring is the provider that builds everywhere")]
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(|| Arc::new(ring::default_provider()));
        let verifier = if settings.verifies {
            let seeds = if server_name.is_some() {
                &[]
            } else {
                &*settings.seeds
            };
            Verifier::new(settings.ca.as_deref(), seeds, &provider)?
        } else {
            tracing::warn!(
                "Redis's certificate is not verified, so whoever is on the way to it can read and change entries; name \
                 its certificate or its authority in `?ca=` instead"
            );
            Verifier::none(&provider)
        };
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::config)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&settings.cert, &settings.key) {
            (None, None) => config.with_no_client_auth(),
            (None, Some(_)) => {
                return Err(Error::config(
                    "invalid cache URL: `key` needs its certificate in `cert`",
                ));
            }
            (Some(cert), key) => {
                let key = key.as_ref().unwrap_or(cert);
                let chain = read_chain(cert)?;
                let identity = identity(chain, read_key(key)?, &provider)
                    .map_err(|cause| bad_file("key", key, cause))?;
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        Ok(Self {
            connector: Arc::new(config).into(),
            server_name,
            has_certificate: settings.cert.is_some(),
        })
    }

    pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = self
            .server_name
            .clone()
            .map_or_else(|| host.to_owned().try_into(), Ok)
            .map_err(io::Error::other)?;
        self.connector.connect(name, stream).await.map_err(|error| {
            let fix = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::BadEncoding)) => {
                    "the server's certificate cannot be read, as with X.509 version 1 from Redis's `gen-test-certs.sh`; issue one with a \
                     subjectAltName, or for a test end the URL with `#insecure`"
                }
                Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })) if presented.is_empty() => {
                    "the server's certificate has no subjectAltName; issue one that has, or give that very certificate in `?ca=`"
                }
                Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. })) => {
                    "give the certificate's name in `?server_name=`"
                }
                Some(rustls::Error::InvalidCertificate(_)) => "the server's certificate must be current, and `?ca=` must name it or its authority",
                Some(rustls::Error::AlertReceived(_)) => self.hint_if_closed(),
                _ => OTHER_SCHEME,
            };
            io::Error::other(format!("the TLS handshake failed: {error}; {fix}"))
        })
    }

    /// With TLS 1.3 a server refuses a client only after the handshake.
    pub(super) fn hint_if_closed(&self) -> &'static str {
        if self.has_certificate {
            "check that the server trusts the client certificate in `?cert=`"
        } else {
            "if the server wants a client certificate, as Redis does by default, add `?cert=/path&key=/path`"
        }
    }

    /// A plain Redis takes the handshake for an unfinished command.
    pub(super) fn hint_if_silent(&self) -> &'static str {
        OTHER_SCHEME
    }
}

/// Only the server has to read the certificate. Redis takes one of X.509 version 1, which rustls cannot compare with its key.
fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, rustls::Error> {
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    match identity.keys_match() {
        Err(error @ rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(error),
        _ => Ok(identity),
    }
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let chain =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match chain.map_err(|cause| bad_file("cert", path, cause))? {
        chain if chain.is_empty() => Err(bad_file("cert", path, "it has no PEM certificate")),
        chain => Ok(chain),
    }
}

/// The parser's own message could quote the key.
fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let pem = std::fs::read(path).map_err(|cause| bad_file("key", path, cause))?;
    PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| bad_file("key", path, "it has no unencrypted PEM private key"))
}

fn bad_file(parameter: &str, path: &Path, cause: impl Display) -> Error {
    Error::config(format_args!(
        "cannot use the `{parameter}` file {}: {cause}",
        path.display()
    ))
}
