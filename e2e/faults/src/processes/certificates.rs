//! The cluster's own CA, and a certificate for each node.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

fn pem(label: &str, der: &[u8]) -> String {
    let text = BASE64_STANDARD.encode(der);
    format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
}

impl Authority {
    pub fn new() -> Result<Self> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "faults");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self {
            pem: pem("CERTIFICATE", params.self_signed(&key)?.der()),
            issuer: Issuer::new(params, key),
        })
    }

    /// Writes `ca.pem`, `certificate.pem` and `key.pem`.
    pub fn issue(&self, dir: &Path) -> Result<()> {
        let mut params = CertificateParams::new(["halfmq-node".to_owned()])?;
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        fs::write(dir.join("ca.pem"), &self.pem)?;
        fs::write(
            dir.join("certificate.pem"),
            pem("CERTIFICATE", certificate.der()),
        )?;
        fs::write(
            dir.join("key.pem"),
            pem("PRIVATE KEY", &key.serialize_der()),
        )?;
        Ok(())
    }
}
