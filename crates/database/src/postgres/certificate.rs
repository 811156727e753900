//! What libpq accepts of a certificate and rustls does not: version 1, which the commands in
//! PostgreSQL's own manual make, and a host's name that stands only in the common name.

use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, Error};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

pub(super) type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

/// `None` unless the certificate has version 1.
pub(super) fn of_version_1(certificate: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::from_der(certificate)
        .ok()
        .filter(|parsed| parsed.tbs_certificate.version == Version::V1)
}

/// Whether the key in `signer` has made `signature` of `message`, by one of `algorithms`.
pub(super) fn has_signed(
    signer: &Certificate,
    algorithms: Algorithms<'_>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let mut fitting = algorithms
        .iter()
        .filter(|algorithm| is_identified(&key.algorithm, &algorithm.public_key_alg_id()));
    fitting.any(|algorithm| {
        algorithm
            .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
            .is_ok()
    })
}

fn is_identified(algorithm: &AlgorithmIdentifierOwned, id: &[u8]) -> bool {
    let mut encoded = Vec::new();
    algorithm.encode_value(&mut encoded).is_ok() && encoded == id
}

/// Follows the issuers of `server` through the `chain` that came with it, up to one that is
/// `trusted`.
pub(super) fn check_issuer(
    server: &Certificate,
    chain: &[CertificateDer<'_>],
    trusted: &[CertificateDer<'_>],
    algorithms: Algorithms<'_>,
    now: UnixTime,
) -> Result<(), Error> {
    let parse = |all: &[CertificateDer<'_>]| -> Vec<_> {
        all.iter()
            .filter_map(|certificate| Certificate::from_der(certificate).ok())
            .collect()
    };
    let chain = parse(chain);
    let trusted = parse(trusted);
    let mut current = server;
    for authorities_below in 0..=chain.len() {
        let validity = &current.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        if trusted
            .iter()
            .any(|root| has_issued(root, current, algorithms))
        {
            return Ok(());
        }
        let is_next = |issuer: &&Certificate| {
            may_issue(issuer, authorities_below) && has_issued(issuer, current, algorithms)
        };
        let Some(issuer) = chain.iter().find(is_next) else {
            break;
        };
        current = issuer;
    }
    Err(CertificateError::UnknownIssuer.into())
}

fn has_issued(issuer: &Certificate, issued: &Certificate, algorithms: Algorithms<'_>) -> bool {
    let is_used = |algorithm: &&dyn SignatureVerificationAlgorithm| {
        is_identified(&issued.signature_algorithm, &algorithm.signature_alg_id())
    };
    let used: Vec<_> = algorithms.iter().copied().filter(is_used).collect();
    let is_signed =
        |signed: Vec<u8>| has_signed(issuer, &used, &signed, issued.signature.raw_bytes());
    issuer.tbs_certificate.subject == issued.tbs_certificate.issuer
        && issued.tbs_certificate.to_der().is_ok_and(is_signed)
}

/// An authority under a restriction that is not checked here, such as one on names, may issue
/// nothing.
fn may_issue(issuer: &Certificate, authorities_below: usize) -> bool {
    let fields = &issuer.tbs_certificate;
    let Ok(Some((_, constraints))) = fields.get::<BasicConstraints>() else {
        return false;
    };
    let is_within_reach = constraints
        .path_len_constraint
        .is_none_or(|most| authorities_below <= most.into());
    let may_sign = fields
        .get::<KeyUsage>()
        .is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()));
    let mut critical = fields
        .extensions
        .iter()
        .flatten()
        .filter(|extension| extension.critical);
    let is_understood = critical
        .all(|extension| [BasicConstraints::OID, KeyUsage::OID].contains(&extension.extn_id));
    constraints.ca && is_within_reach && may_sign && is_understood
}

/// Whether the common name is that of `host`. `None` if the certificate has alternative names,
/// which then decide.
pub(super) fn has_common_name(
    certificate: &CertificateDer<'_>,
    host: &ServerName<'_>,
) -> Option<bool> {
    let fields = Certificate::from_der(certificate).ok()?.tbs_certificate;
    if fields
        .extensions
        .iter()
        .flatten()
        .any(|extension| extension.extn_id == SubjectAltName::OID)
    {
        return None;
    }
    let attribute = fields
        .subject
        .0
        .iter()
        .flat_map(|part| part.0.iter())
        .find(|part| part.oid == COMMON_NAME)?;
    let name = str::from_utf8(attribute.value.value()).ok()?;
    let text = host.to_str();
    Some(match (name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(_)) => text
            .split_once('.')
            .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        _ => name.eq_ignore_ascii_case(&text),
    })
}
