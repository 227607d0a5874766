//! Certificates that are made when a test runs, so that none is kept in the repository.

use std::fs;
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
    SigningKey,
};
use tempfile::TempDir;

use super::{Node, Security};

/// A private certificate authority, and one server certificate that it has signed.
#[derive(Clone, Debug)]
pub struct Authority(Arc<TempDir>);

impl Authority {
    /// Vouches for `127.0.0.1` and `localhost`.
    pub fn new() -> Self {
        Self::vouching_for(&["127.0.0.1", "localhost"])
    }

    pub fn vouching_for(names: &[&str]) -> Self {
        Self::with_files(issue(names))
    }

    /// The server's certificate is its own authority, as `openssl req -x509` makes one.
    pub fn self_signed(names: &[&str], last_year: i32) -> Self {
        Self::with_files(sign_itself(names, last_year))
    }

    /// The server's certificate signs itself, and is of X.509 version 1, which OpenSSL 3.0 makes when it is given no extension.
    pub fn of_version_1() -> Self {
        Self::with_files(sign_version_1())
    }

    /// `&cert=…&key=…`, for a client that this authority vouches for.
    pub fn client_parameters(&self) -> String {
        format!(
            "&cert={0}/server.pem&key={0}/server.key",
            self.0.path().display()
        )
    }

    fn with_files(files: Result<Files, rcgen::Error>) -> Self {
        let dir = TempDir::with_prefix("authority-").expect("a temporary directory");
        for (file, pem) in files.expect("the names are valid") {
            fs::write(dir.path().join(file), pem).expect("a writable directory");
        }
        Self(Arc::new(dir))
    }

    /// The authority's own certificate, as a PEM file.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("ca.pem")
    }

    pub(super) fn server_config(&self, port: u16) -> String {
        let dir = self.0.path().display();
        format!(
            "tls-port {port}
             tls-ca-cert-file \"{dir}/ca.pem\"
             tls-cert-file \"{dir}/server.pem\"
             tls-key-file \"{dir}/server.key\"
             tls-auth-clients no
             tls-replication yes
             tls-cluster yes\n"
        )
    }
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

type Files = [(&'static str, String); 3];

fn sign_itself(names: &[&str], last_year: i32) -> Result<Files, rcgen::Error> {
    let mut certificate =
        CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string)))?;
    certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    certificate.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate()?;
    let pem = certificate.self_signed(&key)?.pem();
    Ok([
        ("ca.pem", pem.clone()),
        ("server.pem", pem),
        ("server.key", key.serialize_pem()),
    ])
}

/// rcgen writes only version 3.
fn sign_version_1() -> Result<Files, rcgen::Error> {
    const SEQUENCE: u8 = 0x30;
    const ECDSA_WITH_SHA256: &[u8] = b"\x06\x08\x2A\x86\x48\xCE\x3D\x04\x03\x02";
    const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";
    let der = |tag: u8, parts: &[&[u8]]| {
        let content = parts.concat();
        let [high, low] = (content.len() as u16).to_be_bytes();
        let length = match content.len() {
            ..0x80 => vec![low],
            0x80..0x100 => vec![0x81, low],
            _ => vec![0x82, high, low],
        };
        [vec![tag], length, content].concat()
    };
    let key = KeyPair::generate()?;
    let algorithm = der(SEQUENCE, &[ECDSA_WITH_SHA256]);
    let attribute = der(SEQUENCE, &[COMMON_NAME, &der(0x0C, &[b"Generic-cert"])]);
    let name = der(SEQUENCE, &[&der(0x31, &[&attribute])]);
    let validity = der(
        SEQUENCE,
        &[
            &der(0x17, &[b"200101000000Z"]),
            &der(0x18, &[b"30000101000000Z"]),
        ],
    );
    let serial = der(0x02, &[&[1]]);
    let signed = der(
        SEQUENCE,
        &[
            &serial,
            &algorithm,
            &name,
            &validity,
            &name,
            &key.subject_public_key_info(),
        ],
    );
    let signature = der(0x03, &[&[0], &key.sign(&signed)?]);
    let certificate = pem::encode(&pem::Pem::new(
        "CERTIFICATE",
        der(SEQUENCE, &[&signed, &algorithm, &signature]),
    ));
    Ok([
        ("ca.pem", certificate.clone()),
        ("server.pem", certificate),
        ("server.key", key.serialize_pem()),
    ])
}

fn issue(names: &[&str]) -> Result<Files, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
    Ok([
        ("ca.pem", authority.pem()),
        ("server.pem", certificate.pem()),
        ("server.key", key.serialize_pem()),
    ])
}

/// One server behind TLS.
#[derive(Debug)]
pub struct TlsServer {
    node: Node,
    security: Security,
}

impl TlsServer {
    pub fn start() -> Self {
        Self::signed_by(&Authority::new())
    }

    pub fn signed_by(authority: &Authority) -> Self {
        let security = Security {
            password: None,
            tls: Some(authority.clone()),
        };
        Self {
            node: security.start("", &[]),
            security,
        }
    }

    /// `rediss://127.0.0.1:port/?ca=…`
    pub fn url(&self) -> String {
        self.security.url("", slice::from_ref(&self.node), "")
    }

    pub fn node(&self) -> &Node {
        &self.node
    }
}
