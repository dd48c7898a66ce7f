//! The addresses of both ends of a connection.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::str::FromStr;

/// Serialized as one line of text, with which a proxying node identifies the client to the leader.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoints {
    Tcp {
        peer: SocketAddr,
        local: SocketAddr,
    },
    /// The path is for display, and has no control characters.
    Unix {
        path: String,
    },
}

impl Endpoints {
    pub(crate) fn unix(path: &str) -> Self {
        Self::Unix { path: path.replace(char::is_control, "?") }
    }

    /// Whether the peer is on the host that accepted the connection.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Tcp { peer, .. } => peer.ip().to_canonical().is_loopback(),
            Self::Unix { .. } => true,
        }
    }

    pub fn is_unix(&self) -> bool {
        matches!(self, Self::Unix { .. })
    }

    /// The client's address, as `CLIENT LIST` shows it.
    pub fn peer(&self) -> String {
        match self {
            Self::Tcp { peer, .. } => peer.to_string(),
            Self::Unix { .. } => self.local(),
        }
    }

    /// The server's address, as `CLIENT LIST` shows it.
    pub fn local(&self) -> String {
        match self {
            Self::Tcp { local, .. } => local.to_string(),
            Self::Unix { path } => format!("{path}:0"),
        }
    }
}

impl Display for Endpoints {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { peer, local } => write!(out, "tcp {peer} {local}"),
            Self::Unix { path } => write!(out, "unix {path}"),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected `tcp PEER LOCAL` or `unix PATH`")]
pub struct ParseEndpointsError;

impl FromStr for Endpoints {
    type Err = ParseEndpointsError;

    fn from_str(text: &str) -> Result<Self, ParseEndpointsError> {
        let parse_address = |field: &str| field.parse().or(Err(ParseEndpointsError));
        match text.split_once(' ') {
            Some(("tcp", addresses)) => {
                let (peer, local) = addresses.split_once(' ').ok_or(ParseEndpointsError)?;
                Ok(Self::Tcp { peer: parse_address(peer)?, local: parse_address(local)? })
            }
            Some(("unix", path)) => Ok(Self::unix(path)),
            _ => Err(ParseEndpointsError),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_round_trip_and_detect_loopback_peers() {
        for (text, is_loopback) in [
            ("tcp 127.0.0.1:50000 127.0.0.1:6379", true),
            ("tcp [::1]:50000 [::1]:6379", true),
            ("tcp [::ffff:127.0.0.1]:50000 [::1]:6379", true),
            ("tcp 192.0.2.1:50000 127.0.0.1:6379", false),
            ("tcp [fe80::1%2]:50000 [fe80::2%2]:6379", false),
            ("unix /run/my db.sock", true),
        ] {
            let endpoints: Endpoints = text.parse().unwrap();
            assert_eq!(
                (endpoints.to_string(), endpoints.is_loopback()),
                (text.into(), is_loopback)
            );
        }
        assert_eq!("tcp 127.0.0.1:1".parse::<Endpoints>(), Err(ParseEndpointsError));
        assert_eq!(Endpoints::unix("a\r\nb").to_string(), "unix a??b");
    }
}
