//! Server addresses and credentials.

use std::fmt;

use redis::{
    ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Error, Result};

const URL_FORMS: &str = "redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH";

/// The address of a server, or those of the nodes of one group, with their credentials. Neither
/// `Display` nor `Debug` nor any error shows a password.
///
/// ```no_run
/// # use latchdb_client::{Servers, blocking::Client};
/// let servers = Servers::parse("rediss://db1,rediss://db2,rediss://db3")?
///     .user("billing")
///     .password(&std::env::var("BILLING_PASSWORD")?);
/// let client = Client::connect_to(&servers)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Servers(Vec<ConnectionInfo>);

impl Servers {
    /// Takes the addresses in the order in which to try them. They must all belong to one group,
    /// since unrelated servers do not share locks.
    pub fn new(urls: impl IntoIterator<Item: IntoConnectionInfo>) -> Result<Self> {
        let nodes = urls.into_iter().map(IntoConnectionInfo::into_connection_info);
        let nodes: Vec<_> = nodes.collect::<Result<_, _>>()?;
        if nodes.is_empty() {
            return Err(config_error("no address was given", format!("expected {URL_FORMS}")));
        }
        if nodes.iter().any(|node| matches!(node.addr(), ConnectionAddr::TcpTls { .. })) {
            // Fails only if the program has already installed a provider, which is then used.
            #[expect(deprecated, reason = "ring lacks post-quantum keys, but builds quickly")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        Ok(Self(nodes))
    }

    /// Parses URLs separated by commas: `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, the
    /// same with `rediss://` for TLS, or `unix:///PATH[?user=USER&pass=PASSWORD&db=DATABASE]`.
    pub fn parse(urls: &str) -> Result<Self> {
        Self::new(split_urls(urls).into_iter().map(parse_url).collect::<Result<Vec<_>>>()?)
    }

    /// Returns `urls` without passwords, for a log or another program. Invalid URLs are omitted.
    pub fn strip_passwords(urls: &str) -> String {
        let strip = |text: &str| {
            if parse_url(text).ok()?.redis_settings().password().is_none() {
                return Some(text.to_owned());
            }
            let mut url = redis::parse_redis_url(text)?;
            // A Unix socket's URL has its password in the query instead.
            _ = url.set_password(None);
            let parameters = url.query_pairs().into_owned().filter(|(name, _)| name != "pass");
            let parameters = Vec::from_iter(parameters);
            url.set_query(None);
            if !parameters.is_empty() {
                url.query_pairs_mut().extend_pairs(parameters);
            }
            Some(url.into())
        };
        Vec::from_iter(split_urls(urls).into_iter().filter_map(strip)).join(",")
    }

    /// Sets the user of every address that has none. It takes effect only with a password.
    pub fn user(self, user: &str) -> Self {
        self.map_settings(|settings| match settings.username() {
            Some(_) => settings,
            None => settings.set_username(user),
        })
    }

    /// Sets the password of every address that has none.
    pub fn password(self, password: &str) -> Self {
        self.map_settings(|settings| match settings.password() {
            Some(_) => settings,
            None => settings.set_password(password),
        })
    }

    /// Sets the CA certificate to trust instead of the system's, and the client certificate, in PEM
    /// format. Every address must be `rediss://`, so that none is plaintext by mistake.
    pub fn tls(self, certificates: &TlsCertificates) -> Result<Self> {
        let client_certificate = certificates.client_tls.as_ref().map(|tls| &tls.client_cert);
        for (pem, subject) in
            [(certificates.root_cert.as_ref(), "the CA's"), (client_certificate, "the client's")]
        {
            if pem.is_some_and(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
                return Err(config_error(
                    "bad certificate",
                    format!("{subject} is not in PEM format"),
                ));
            }
        }
        let enable_tls = |node: ConnectionInfo| {
            if !matches!(node.addr(), ConnectionAddr::TcpTls { .. }) {
                return Err(config_error("certificates need a rediss:// URL", node.addr()));
            }
            let client = redis::Client::build_with_tls(node, certificates.clone());
            Ok(client.map_err(Error::Redis)?.get_connection_info().clone())
        };
        self.0.into_iter().map(enable_tls).collect::<Result<_>>().map(Self)
    }

    /// Each address, as the `redis` crate takes it. There is at least one.
    pub fn nodes(&self) -> &[ConnectionInfo] {
        &self.0
    }

    fn map_settings(self, transform: impl Fn(RedisConnectionInfo) -> RedisConnectionInfo) -> Self {
        let nodes = self.0.into_iter().map(|node| {
            let settings = transform(node.redis_settings().clone());
            node.set_redis_settings(settings)
        });
        Self(nodes.collect())
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|node| node.addr().to_string())).join(", "))
    }
}

/// Splits only at commas that precede a URL scheme, since a password may contain a comma.
fn split_urls(urls: &str) -> Vec<&str> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let begins_with_scheme = |text: &str| {
        let scheme = text.trim_start().split_once(":/").map_or("", |(scheme, _)| scheme);
        !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '+')
    };
    let boundaries = urls.match_indices(',').map(|(index, _)| index);
    let boundaries =
        boundaries.filter(|index| begins_with_scheme(&urls[index + 1..])).chain([urls.len()]);
    let mut start = 0;
    boundaries
        .map(|end| urls[std::mem::replace(&mut start, end)..end].trim_matches(is_separator))
        .filter(|url| !url.is_empty())
        .collect()
}

/// Errors never quote the URL, which may contain a password.
fn parse_url(text: &str) -> Result<ConnectionInfo> {
    const ESCAPING: &str = "in a password, write / as %2F, ? as %3F and # as %23";
    let malformed = |detail: &str| config_error("bad URL", detail);
    let Some(url) = redis::parse_redis_url(text) else {
        let advice = if text.contains('@') { format!("; {ESCAPING}") } else { String::new() };
        return Err(malformed(&format!("expected {URL_FORMS}, separated by commas{advice}")));
    };
    if let Some(host) = url.host_str() {
        // An unescaped `/`, `?` or `#` in a password makes the credentials parse as the host.
        let rest = [Some(url.path()), url.query(), url.fragment()];
        if rest.into_iter().flatten().any(|part| part.contains('@')) {
            return Err(malformed(ESCAPING));
        }
        if host.contains(',') {
            return Err(malformed("each address needs its own redis:// or rediss://"));
        }
    }
    Ok(url.into_connection_info()?)
}

fn config_error(summary: &'static str, detail: impl ToString) -> Error {
    Error::Redis((ErrorKind::InvalidClientConfig, summary, detail.to_string()).into())
}
