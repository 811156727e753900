//! The server's port, its token and its life.

use std::future::IntoFuture;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::tls::{self, TlsListener};
use super::{Shared, router};
use crate::{Engine, Error, Queue, Result, Store, runtime};

const SHORTEST_TOKEN: usize = 16;
/// How long the requests that are under way may take once the server is to stop.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
/// How often the server looks whether the state's token has been renewed.
const TOKEN_INTERVAL: Duration = Duration::from_secs(1);

/// A server that has its port.
pub struct Server {
    listener: TcpListener,
    /// The host that it was told to listen on, unless that is an IP address.
    host_name: Option<String>,
    given_token: Option<String>,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// Calls must send the `given_token`, or else the state's.
    pub fn bind(address: &str, given_token: Option<String>) -> Result<Self> {
        let found = address.to_socket_addrs();
        let found = found
            .map_err(|error| Error::Invalid(format!("`{address}` is no HOST:PORT: {error}")))?;
        if let Some(token) = &given_token
            && (token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            let rule =
                format!("a token has at least {SHORTEST_TOKEN} ASCII characters, and no space");
            return Err(Error::Invalid(rule));
        }
        let listener = TcpListener::bind(&*Vec::from_iter(found))
            .map_err(|error| Error::Failed(format!("cannot listen on {address}: {error}")))?;
        let named = address
            .rsplit_once(':')
            .filter(|_| address.parse::<SocketAddr>().is_err());
        Ok(Self {
            listener,
            host_name: named.map(|(host, _)| host.to_owned()),
            given_token,
            tls: None,
        })
    }

    /// Makes it serve HTTPS, with a chain of certificates and their private key in PEM.
    pub fn with_tls(self, certificates: &[u8], key: &[u8]) -> Result<Self> {
        Ok(Self {
            tls: Some(tls::acceptor(certificates, key)?),
            ..self
        })
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> Result<String> {
        let mut address = self.listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                IpAddr::V4(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok(match (&self.tls, &self.host_name) {
            // A certificate is made out to the name.
            (Some(_), Some(host)) => format!("https://{host}:{}", address.port()),
            (Some(_), None) => format!("https://{address}"),
            (None, _) => format!("http://{address}"),
        })
    }

    /// Whether other machines can call it, and would send the token in plain text.
    pub fn is_exposed(&self) -> Result<bool> {
        Ok(self.tls.is_none()
            && !self
                .listener
                .local_addr()?
                .ip()
                .to_canonical()
                .is_loopback())
    }

    /// Answers until `stop` is cancelled.
    pub fn run(self, store: Store, engine: Box<dyn Engine>, stop: CancellationToken) -> Result<()> {
        let follows_state = self.given_token.is_none();
        let token = RwLock::new(self.given_token.map_or_else(|| store.token(), Ok)?);
        let shared = Arc::new(Shared {
            queue: Queue::new(store.clone()),
            engine,
            token,
        });
        let router = router(shared.clone());
        self.listener.set_nonblocking(true)?;
        runtime()?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            let serving = async {
                match self.tls {
                    Some(acceptor) => serve(TlsListener::new(listener, acceptor), router, &stop).await,
                    None => serve(listener, router, &stop).await,
                }
            };
            tokio::select! {
                served = serving => served,
                () = follow_token(&store, &shared), if follows_state => Ok(()),
                () = async { stop.cancelled().await; tokio::time::sleep(LAST_ANSWERS).await } => Ok(()),
            }
        })
    }
}

async fn serve(
    listener: impl Listener<Addr = SocketAddr>,
    router: Router,
    stop: &CancellationToken,
) -> Result<()> {
    Ok(axum::serve(listener, router)
        .with_graceful_shutdown(stop.clone().cancelled_owned())
        .into_future()
        .await?)
}

/// Keeps the server's token the same as the state's, for ever. While the database is away, the last
/// one stands.
async fn follow_token(store: &Store, shared: &Shared) {
    loop {
        tokio::time::sleep(TOKEN_INTERVAL).await;
        let store = store.clone();
        if let Ok(Ok(token)) = tokio::task::spawn_blocking(move || store.token()).await {
            *shared.token.write() = token;
        }
    }
}
