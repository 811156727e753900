//! The secret that a cluster's processes share: one self-signed certificate and its private key, in
//! PEM.
//!
//! Every connection is mutual TLS in which both ends present that certificate and trust no other.
//! So each end proves that it has the key before a request is sent, and no host name or authority
//! is involved.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_pipeline::Diagnostic;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

/// The name in every key's certificate, which clients ask for in place of the server's own.
const NAME: &str = "anabranch-cluster";
/// A frozen process still accepts connections, and then never shakes hands.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(7);

/// A cluster's key.
#[derive(Clone)]
pub struct Key {
    file: PathBuf,
    client: ClientTlsConfig,
    server: Server,
}

impl Key {
    /// The content of a new key file. The key does not expire.
    pub fn generate() -> Result<String, Diagnostic> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()]);
        let made =
            made.map_err(|error| Diagnostic::new(format!("a key cannot be made: {error}")))?;
        Ok(made.cert.pem() + &made.signing_key.serialize_pem())
    }

    /// The key in `pem`, which was read from `file`.
    pub fn parse(pem: &[u8], file: &Path) -> Result<Self, Diagnostic> {
        let certificate = Certificate::from_pem(pem);
        let identity = Identity::from_pem(pem, pem);
        let server = ServerTlsConfig::new()
            .identity(identity.clone())
            .client_ca_root(certificate.clone());
        // A parser's message could quote the secret.
        let server = Server::builder().tls_config(server.timeout(HANDSHAKE_TIMEOUT)).map_err(|_| {
            Diagnostic::new(format!("{} is not a cluster key", file.display()))
                .help("copy the scheduler's key there, or remove the file and run `anabranch cluster key`")
        })?;
        let client = ClientTlsConfig::new()
            .identity(identity)
            .ca_certificate(certificate)
            .domain_name(NAME);
        Ok(Self {
            file: file.to_owned(),
            client: client.timeout(HANDSHAKE_TIMEOUT),
            server,
        })
    }

    /// A server that answers only those who have this key.
    pub(crate) fn server(&self) -> Server {
        self.server.clone()
    }

    /// Makes an `https` endpoint connect only to a server that has this key.
    pub(crate) fn secure(&self, endpoint: Endpoint) -> Result<Endpoint, tonic::transport::Error> {
        endpoint.tls_config(self.client.clone())
    }

    /// Explains a failure to connect, if TLS is what has failed.
    pub(crate) fn explain(&self, error: &(dyn Error + 'static)) -> Option<Diagnostic> {
        let mut causes = std::iter::successors(Some(error), |error| (*error).source());
        let refusal = causes
            .find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())?;
        Some(match refusal {
            rustls::Error::InvalidCertificate(_) => Diagnostic::new(format!(
                "what listens there does not have the cluster key {}",
                self.file.display()
            ))
            .help("if it is your scheduler, copy its key here; `anabranch cluster key` on its machine names the file"),
            _ => Diagnostic::new("what listens there is not an Anabranch scheduler of this version"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_is_read_and_half_of_one_is_not() {
        let pem = Key::generate().unwrap();
        assert!(Key::parse(pem.as_bytes(), "cluster.key".as_ref()).is_ok());
        assert!(Key::parse(&pem.as_bytes()[..pem.len() / 2], "cluster.key".as_ref()).is_err());
    }
}
