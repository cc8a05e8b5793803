//! TLS to a node's client port.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use halfmq_config::pem::{Pem, provider};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Endpoint;

#[derive(Clone)]
pub struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

fn system_roots() -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "this machine trusts no CA; name the server's with --tls-ca or HALFMQ_TLS_CA"
    );
    Ok(roots)
}

impl Tls {
    /// With no CA it trusts the system's. With no name either, it trusts any server on loopback:
    /// a node's own command line cannot know what the node's certificate is for.
    pub fn new(endpoint: &Endpoint, ca: Option<&Path>, name: Option<&str>) -> anyhow::Result<Self> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match ca {
            Some(ca) => {
                let roots = Pem::read(ca).and_then(|pem| pem.roots());
                builder
                    .with_root_certificates(roots.with_context(|| format!("the CA file {ca:?}"))?)
            }
            None if name.is_none() && endpoint.is_loopback() => {
                let any = AnyServer(provider().signature_verification_algorithms);
                (builder.dangerous()).with_custom_certificate_verifier(Arc::new(any))
            }
            None => builder.with_root_certificates(system_roots()?),
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = name.unwrap_or(endpoint.host()).to_owned();
        let name = ServerName::try_from(name).ok();
        Ok(Self {
            connector: Arc::new(config).into(),
            name: name.context("the TLS server name is no host name; write one, with no port")?,
        })
    }

    pub(crate) async fn dial(self, address: String) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let stream = self.connector.connect(self.name, socket).await;
        stream
            .map(TokioIo::new)
            .map_err(|error| io::Error::other(Handshake(error.to_string())))
    }
}

/// The server was reached, and TLS failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Handshake(String);

#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
