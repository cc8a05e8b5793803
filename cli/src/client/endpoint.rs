use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use halfmq_protocol::rocketmq::{Address, AddressScheme, Endpoints};
use tonic::transport::Uri;

/// The `HOST:PORT` of a node's client port.
#[derive(Clone, Debug)]
pub struct Endpoint {
    uri: Uri,
    /// Without the brackets of an IPv6 address.
    host: String,
    port: u16,
}

impl Endpoint {
    pub(crate) fn uri(&self) -> Uri {
        self.uri.clone()
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub(crate) fn to_wire(&self) -> Endpoints {
        let scheme = match self.host.parse() {
            Ok(IpAddr::V4(_)) => AddressScheme::IPv4,
            Ok(IpAddr::V6(_)) => AddressScheme::IPv6,
            Err(_) => AddressScheme::DomainName,
        };
        Endpoints {
            scheme: scheme.into(),
            addresses: vec![Address {
                host: self.host.clone(),
                port: self.port.into(),
            }],
        }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const CURE: &str = "write one HOST:PORT, such as 127.0.0.1:8081";
        if text.contains(['/', '@', ';', ',', '?', '#']) {
            return Err(CURE);
        }
        let uri: Uri = format!("http://{text}").parse().map_err(|_| CURE)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(CURE)?;
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: uri.port_u16().ok_or(CURE)?,
            uri,
        })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let without_scope = SocketAddr::new(address.ip(), address.port());
        without_scope
            .to_string()
            .parse()
            .expect("an IP address and a port make an endpoint")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uri.host().unwrap_or_default(), self.port)
    }
}
