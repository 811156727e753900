//! Where processes listen. That is on loopback unless the user names another address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use anabranch_pipeline::Diagnostic;
use tonic::transport::server::TcpIncoming;

/// Where a scheduler is, unless something else is said.
pub const DEFAULT_SCHEDULER: &str = "127.0.0.1:50050";

/// An address that a process may listen on.
#[derive(Clone, Copy)]
pub struct Listen(SocketAddr);

impl Listen {
    /// `address` is `HOST:PORT`, where port 0 is any that is free.
    pub fn new(address: &str) -> Result<Self, Diagnostic> {
        resolve(address).map(Self)
    }

    /// Any free port, at this machine's address on the way to `scheduler`.
    pub fn towards(scheduler: &str) -> Result<Self, Diagnostic> {
        Ok(Self(SocketAddr::new(own_address(resolve(scheduler)?)?, 0)))
    }

    /// Whether only this machine can reach it.
    pub fn is_loopback(self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }

    /// The listener, and the address that it got.
    pub(crate) fn bind(self) -> Result<(TcpIncoming, SocketAddr), Diagnostic> {
        let refused = |error| Diagnostic::new(format!("cannot listen on {}: {error}", self.0));
        let incoming = TcpIncoming::bind(self.0)
            .map_err(refused)?
            .with_nodelay(Some(true));
        let address = incoming.local_addr().map_err(refused)?;
        Ok((incoming, address))
    }

    /// The address at which the others reach a process that listens here, and that `scheduler`
    /// knows.
    pub(crate) fn advertised(self, scheduler: &str) -> Result<IpAddr, Diagnostic> {
        if self.0.ip().is_unspecified() {
            own_address(resolve(scheduler)?)
        } else {
            Ok(self.0.ip())
        }
    }
}

/// Of a name's addresses, one of IPv4 comes first, so that `localhost` is where a scheduler listens
/// by default.
fn resolve(address: &str) -> Result<SocketAddr, Diagnostic> {
    let invalid = |cause: String| {
        Diagnostic::new(format!("`{address}` is not an address: {cause}")).help(format!(
            "write it as HOST:PORT, such as {DEFAULT_SCHEDULER}"
        ))
    };
    let found = address
        .to_socket_addrs()
        .map_err(|error| invalid(error.to_string()))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| invalid("the name is unknown".to_owned()))
}

/// Asks the kernel for the route. No packet is sent.
fn own_address(towards: SocketAddr) -> Result<IpAddr, Diagnostic> {
    let any = if towards.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        IpAddr::from([0_u16; 8])
    };
    let own = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect(towards).and_then(|()| socket.local_addr()));
    own.map(|own| own.ip())
        .map_err(|error| Diagnostic::new(format!("there is no route to {towards}: {error}")))
}

/// An address as Ballista puts it before a port.
pub(crate) fn host(address: IpAddr) -> String {
    if address.is_ipv6() {
        format!("[{address}]")
    } else {
        address.to_string()
    }
}
