//! Which server certificates to trust.

use crate::error::{require, usage};
use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Default)]
pub enum Trust {
    #[default]
    System,
    /// The certificate authorities in a PEM file.
    File(PathBuf),
    Anything,
}

impl Trust {
    pub fn check(&self) -> Result<()> {
        if let Self::File(path) = self { read_authorities(path).map(drop) } else { Ok(()) }
    }

    pub(super) fn config(&self, protocols: &[&[u8]]) -> Result<Arc<ClientConfig>> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = match self {
            Self::System => builder
                .with_root_certificates(store(rustls_native_certs::load_native_certs().certs)),
            Self::File(path) => builder.with_root_certificates(read_authorities(path)?),
            Self::Anything => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AcceptAny(provider)))
            }
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Arc::new(config))
    }
}

fn store(certificates: Vec<CertificateDer>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

fn read_authorities(path: &Path) -> Result<RootCertStore> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| usage!("--ca-file {name}: {error}"))?;
    let (pem, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut certificates: Vec<_> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    if certificates.is_empty() {
        // Windows exports certificates as DER by default.
        certificates.push(CertificateDer::from(bytes));
    }
    let store = store(certificates);
    require!(
        !store.is_empty(),
        "--ca-file {name} holds no certificate; give a PEM file with a BEGIN CERTIFICATE block"
    );
    Ok(store)
}

#[derive(Debug)]
struct AcceptAny(Arc<CryptoProvider>);

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
