//! From the three PEM files to rustls configs, or to the reason why peers would refuse them.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail, ensure};
use halfmq_config::Tls;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, Error, RootCertStore, ServerConfig};

use super::provider;

const MAX_FILE_BYTES: u64 = 256 << 10;

pub(super) fn node_name() -> ServerName<'static> {
    ServerName::try_from(Tls::NODE_NAME).expect("it is a DNS name")
}

/// The text of the files.
#[derive(PartialEq)]
pub(super) struct Pems {
    ca: String,
    certificate: String,
    key: String,
}

impl Pems {
    pub fn read(paths: &Tls) -> anyhow::Result<Self> {
        let read = |key, path| read_pem(path).with_context(|| named(key, path));
        Ok(Self {
            ca: read("ca", &paths.ca)?,
            certificate: read("certificate", &paths.certificate)?,
            key: read("key", &paths.key)?,
        })
    }
}

fn named(key: &str, path: &Path) -> String {
    format!("cluster.tls.{key} {path:?}")
}

fn read_pem(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read it: {error}; check the path and its permissions"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 256 KiB; check that it is the right file"
    );
    let text = halfmq_config::decode(&bytes)
        .map_err(|_| anyhow!("it is not text; if it is DER or PKCS #12, convert it to PEM"))?;
    // The parser would silently skip a block that is indented, or was appended without a line end.
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
    Ok(Vec::from_iter(text.split(['\n', '\r']).map(str::trim)).join("\n"))
}

pub(super) struct Credentials {
    pub pems: Pems,
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    pub expires: UnixTime,
}

impl Credentials {
    /// Checks this node's certificate as a peer with the same CA will, in both directions.
    pub fn new(pems: Pems, paths: &Tls) -> anyhow::Result<Self> {
        let roots = Arc::new(roots(&pems.ca).with_context(|| named("ca", &paths.ca))?);
        let of_certificate = || named("certificate", &paths.certificate);
        let chain = certificates(&pems.certificate).with_context(of_certificate)?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider());
        let (servers, clients) = (servers.build()?, clients.build()?);

        let (own, issuers, now) = (&chain[0], &chain[1..], UnixTime::now());
        let as_server = |time| servers.verify_server_cert(own, issuers, &node_name(), &[], time);
        as_server(now)
            .and_then(|_| clients.verify_client_cert(own, issuers, now))
            .map_err(|error| anyhow!("it {}", flaw(&error)))
            .with_context(of_certificate)?;
        // The verifier names the date, which saves a second X.509 parser.
        let expires = match as_server(UnixTime::since_unix_epoch(Duration::MAX)) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => not_after,
            _ => bail!(
                "{}: it has no expiry date; issue it again",
                of_certificate()
            ),
        };
        let identity = identity(chain, &pems.key).with_context(|| named("key", &paths.key))?;
        let identity = Arc::new(SingleCertAndKey::from(identity));

        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(identity.clone());
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_webpki_verifier(servers)
            .with_client_cert_resolver(identity);
        // A resumed session would skip the check of a certificate that has expired since.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        server.alpn_protocols = vec![b"h2".to_vec()];
        client.alpn_protocols = server.alpn_protocols.clone();
        Ok(Self {
            pems,
            server: Arc::new(server),
            client: Arc::new(client),
            expires,
        })
    }
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.map_err(|_| anyhow!("its PEM is damaged or cut short; copy it again"))?;
    ensure!(
        !found.is_empty(),
        "it holds no certificate; name a PEM file with a BEGIN CERTIFICATE line"
    );
    Ok(found)
}

fn roots(pem: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (_, damaged) = roots.add_parsable_certificates(certificates(pem)?);
    ensure!(
        damaged == 0,
        "a certificate in it is damaged; copy it again"
    );
    Ok(roots)
}

fn identity(chain: Vec<CertificateDer<'static>>, pem: &str) -> anyhow::Result<CertifiedKey> {
    ensure!(
        !pem.contains("ENCRYPTED"),
        "it has a passphrase; remove that with `openssl pkey`"
    );
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        anyhow!("it holds no whole private key; name a PEM file with a BEGIN PRIVATE KEY line")
    })?;
    CertifiedKey::from_der(chain, key, &provider()).map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            anyhow!("it does not match cluster.tls.certificate; use the key that it was issued for")
        }
        _ => anyhow!(
            "it is damaged, or of an unknown kind; use ECDSA P-256 or P-384, Ed25519, \
             or RSA of 2048 to 4096 bits"
        ),
    })
}

/// What is wrong with a certificate, and the cure. It reads the same however often it is found.
pub(super) fn flaw(error: &Error) -> String {
    use CertificateError::*;
    let date = |time: &UnixTime| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
    };
    let Error::InvalidCertificate(error) = error else {
        return format!("is not usable ({error}); issue it again");
    };
    match error {
        ExpiredContext { not_after, .. } => format!("expired at {}; renew it", date(not_after)),
        NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; check the clocks", date(not_before))
        }
        UnknownIssuer | BadSignature => {
            "is not signed by a CA in cluster.tls.ca; give all nodes the same CA, and \
             certificates from it"
                .into()
        }
        NotValidForName | NotValidForNameContext { .. } => format!(
            "is not for the DNS name {0}; issue it with subjectAltName=DNS:{0}",
            Tls::NODE_NAME
        ),
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "lacks a usage; issue it with extendedKeyUsage=serverAuth,clientAuth".into()
        }
        other => format!(
            "is not a node's certificate ({other}); issue an X.509 v3 one with CA:FALSE, \
             and put it first in its file"
        ),
    }
}
