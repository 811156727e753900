//! Checks a server's certificate as far as `sslmode` asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::BoxError;
use anabranch_pipeline::Diagnostic;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::Encode;

use super::certificate::{check_issuer, has_common_name, has_signed, of_version_1};
use crate::login::ServerUrl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Clone)]
pub(super) struct Tls {
    check: Check,
    /// `None` for the system's.
    roots: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub fn new(url: &mut ServerUrl, check: Check) -> Result<Self, Diagnostic> {
        let (check, roots) = match url.path("sslrootcert") {
            None => (check, None),
            Some(roots) => (check.max(Check::Issuer), Some(roots)),
        };
        if check == Check::Issuer && roots.is_none() {
            return Err(Diagnostic::new(
                "`sslmode=verify-ca` needs `sslrootcert`, the file of the authority",
            ));
        }
        match (url.path("sslcert"), url.path("sslkey")) {
            (Some(_), None) | (None, Some(_)) => {
                Err(Diagnostic::new("`sslcert` and `sslkey` go together"))
            }
            (certificate, key) => Ok(Self {
                check,
                roots,
                identity: certificate.zip(key),
            }),
        }
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect, BoxError> {
        let trusted = match &self.roots {
            Some(file) => certificates(file)?,
            None if self.check == Check::Nothing => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = Verifier {
            check: self.check,
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(MakeRustlsConnect::new(match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| format!("{}: {error}", key.display()))?;
                // The usual way parses the certificate, and so refuses version 1.
                let identity = CertifiedKey::new(
                    certificates(certificate)?,
                    provider.key_provider.load_private_key(key)?,
                );
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        }))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("{}: {error}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // A self-signed certificate is trusted by being among the roots, and has no chain to
        // follow.
        if self.check >= Check::Issuer && !self.trusted.contains(certificate) {
            if let Some(old) = of_version_1(certificate) {
                check_issuer(&old, chain, &self.trusted, self.algorithms.all, now)?;
            } else {
                let parsed = ParsedCertificate::try_from(certificate)?;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
        }
        if self.check == Check::IssuerAndName {
            match has_common_name(certificate, name) {
                Some(true) => {}
                Some(false) => return Err(CertificateError::NotValidForName.into()),
                None => verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(old) = of_version_1(certificate) else {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        let mut of_scheme = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme);
        match of_scheme
            .any(|(_, algorithms)| has_signed(&old, algorithms, message, signature.signature()))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(old) = of_version_1(certificate) else {
            return verify_tls13_signature(message, certificate, signature, &self.algorithms);
        };
        let key = old
            .tbs_certificate
            .subject_public_key_info
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
