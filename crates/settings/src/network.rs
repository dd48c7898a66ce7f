//! Value types of the listener and TLS settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::SettingError::{self, Invalid};
use crate::values::{Syntax, keyword_syntax};
use crate::{Settings, ValueKind};

impl Settings {
    /// Returns the port for plaintext TCP, or `None` if it is disabled. As in Redis, `port 0`
    /// disables it when another listener is configured. Otherwise 0 requests a free port.
    pub fn get_plaintext_port(&self) -> Option<u16> {
        let has_other_listener = self.tls_port != 0 || self.unixsocket.is_some();
        (self.port != 0 || !has_other_listener).then_some(self.port)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BindAddress {
    pub ip: IpAddr,
    /// Whether startup continues if the address is unavailable on this host.
    pub is_optional: bool,
}

/// IP addresses. As in Redis, `*` is the IPv4 wildcard, `::*` the IPv6 wildcard, and a leading `-`
/// makes an address optional.
pub struct Addresses;

impl Syntax for Addresses {
    type Value = Vec<BindAddress>;

    const KIND: ValueKind = ValueKind::List;

    fn parse(text: &str) -> Result<Self::Value, SettingError> {
        let parse_address = |token: &str| {
            let ip = match token.strip_prefix('-').unwrap_or(token) {
                "localhost" => Ipv4Addr::LOCALHOST.into(),
                "*" => Ipv4Addr::UNSPECIFIED.into(),
                "::*" => Ipv6Addr::UNSPECIFIED.into(),
                ip => ip.parse().ok()?,
            };
            Some(BindAddress { ip, is_optional: token.starts_with('-') })
        };
        let addresses: Option<Vec<_>> = text.split_whitespace().map(parse_address).collect();
        addresses
            .filter(|list| !list.is_empty())
            .ok_or(Invalid("argument must be one or more IP addresses"))
    }

    fn format(value: &Self::Value) -> String {
        let format_address = |address: &BindAddress| {
            format!("{}{}", if address.is_optional { "-" } else { "" }, address.ip)
        };
        value.iter().map(format_address).collect::<Vec<_>>().join(" ")
    }
}

/// File permissions, in octal.
pub struct FileMode;

impl Syntax for FileMode {
    type Value = u32;

    fn parse(text: &str) -> Result<u32, SettingError> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.ok_or(Invalid("argument must be an octal number between 0 and 777"))
    }

    fn format(value: &u32) -> String {
        format!("{value:o}")
    }
}

/// Whether TLS clients must present a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthClients {
    Yes,
    No,
    Optional,
}

keyword_syntax!(
    AuthClients, "argument(s) must be one of the following: no, yes, optional",
    "yes" => Self::Yes, "no" => Self::No, "optional" => Self::Optional
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TlsProtocols {
    pub v1_2: bool,
    pub v1_3: bool,
}

impl Syntax for TlsProtocols {
    type Value = Self;

    const KIND: ValueKind = ValueKind::List;

    fn parse(text: &str) -> Result<Self, SettingError> {
        let allows_all = text.trim().is_empty();
        let mut protocols = Self { v1_2: allows_all, v1_3: allows_all };
        for token in text.to_ascii_lowercase().split_whitespace() {
            match token {
                "tlsv1.2" => protocols.v1_2 = true,
                "tlsv1.3" => protocols.v1_3 = true,
                _ => return Err(Invalid("argument must be TLSv1.2, TLSv1.3 or both")),
            }
        }
        Ok(protocols)
    }

    fn format(value: &Self) -> String {
        let names = [value.v1_2.then_some("TLSv1.2"), value.v1_3.then_some("TLSv1.3")];
        names.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
