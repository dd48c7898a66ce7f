//! The connection options that all subcommands share, and a blocking connection.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process};

use latchdb_client::Servers;
use latchdb_client::redis::{
    self, ClientTlsConfig, Cmd, ConnectionInfo, ErrorKind, FromRedisValue, RedisConnectionInfo,
    RedisError, RedisResult, TlsCertificates,
};

const URL_VARIABLE: &str = "LATCHDB_URL";
const USER_VARIABLE: &str = "LATCHDB_USER";
const PASSWORD_VARIABLE: &str = "LATCHDB_PASSWORD";
/// Longer than a node waits for a leader before it replies that there is none.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
#[group(id = "connection")]
#[allow(rustdoc::broken_intra_doc_links, reason = "the comments are --help text")]
pub struct Options {
    /// redis://HOST[:PORT], rediss:// for TLS, or unix:///PATH. For a group, repeat it or separate
    /// the URLs by commas [default: $LATCHDB_URL, or redis://127.0.0.1:6379]
    #[arg(help_heading = "Connection", long)]
    url: Vec<String>,
    /// The user. The password comes from $LATCHDB_PASSWORD, or from the URL:
    /// redis://[USER]:PASSWORD@HOST [default: $LATCHDB_USER]
    #[arg(help_heading = "Connection", long, value_name = "NAME")]
    user: Option<String>,
    /// The CA certificate that verifies the server, in PEM format [default: the system's]
    #[arg(help_heading = "Connection", long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate, in PEM format
    #[arg(help_heading = "Connection", long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's private key, in PEM format
    #[arg(help_heading = "Connection", long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

/// No message contains a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot connect to the server at {address}: {}", format_redis_error(cause))]
    Connect { address: String, cause: RedisError },
    /// An error reply, or a lost connection.
    #[error("{address}: {}", format_redis_error(cause))]
    Request { address: String, cause: RedisError },
}

impl Error {
    /// `EX_UNAVAILABLE` of `sysexits.h`, or clap's status for an invalid option.
    pub fn exit_status(&self) -> u8 {
        if matches!(self, Self::Usage(_)) { 2 } else { 69 }
    }
}

fn format_redis_error(cause: &RedisError) -> String {
    match (cause.code(), cause.detail()) {
        (Some("NOAUTH"), _) => format!("it needs a password: set {PASSWORD_VARIABLE}"),
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ if cause.is_timeout() => "timed out waiting for a reply".into(),
        _ => cause.to_string().replace(&format!(" - {:?}", ErrorKind::InvalidClientConfig), ""),
    }
}

impl Options {
    pub fn resolve_servers(&self) -> Result<Servers, Error> {
        let urls = if self.url.is_empty() {
            read_env_var(URL_VARIABLE)?
        } else {
            Some(self.url.join(","))
        };
        let urls = urls.as_deref().unwrap_or("redis://127.0.0.1:6379");
        let to_usage_error = |error| match error {
            latchdb_client::Error::Redis(cause) => Error::Usage(format_redis_error(&cause)),
            error => Error::Usage(error.to_string()),
        };
        let mut servers = Servers::parse(urls).map_err(to_usage_error)?;
        if let Some(password) =
            read_env_var(PASSWORD_VARIABLE)?.filter(|password| !password.is_empty())
        {
            servers = servers.password(&password);
        }
        if let Some(user) =
            self.user.clone().or(read_env_var(USER_VARIABLE)?).filter(|user| !user.is_empty())
        {
            if servers.nodes().iter().any(|node| node.redis_settings().password().is_none()) {
                return Err(Error::Usage(format!(
                    "a user needs a password: set {PASSWORD_VARIABLE}"
                )));
            }
            servers = servers.user(&user);
        }
        if self.cacert.is_none() && self.cert.is_none() {
            return Ok(servers);
        }
        let read_optional_file =
            |path: &Option<PathBuf>| path.as_deref().map(read_file).transpose();
        let client_tls = read_optional_file(&self.cert)?
            .zip(read_optional_file(&self.key)?)
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        servers
            .tls(&TlsCertificates { client_tls, root_cert: read_optional_file(&self.cacert)? })
            .map_err(to_usage_error)
    }

    /// Connects to the first available address. In a group, commands then go to the leader.
    pub fn connect(&self) -> Result<Connection, Error> {
        let servers = self.resolve_servers()?;
        let mut errors = Vec::new();
        for node in servers.nodes() {
            match Connection::open(node, None) {
                Ok(connection) => return Ok(connection),
                Err(cause) => errors.push(cause),
            }
        }
        // An error reply is more informative than a connection error.
        let cause = errors.into_iter().min_by_key(RedisError::is_io_error);
        let cause = cause.expect("there is at least one address");
        Err(Error::Connect { address: servers.to_string(), cause })
    }
}

/// Adds the address of `servers` to the error of a client that could not connect to them.
pub fn convert_connect_error<E>(servers: &Servers, error: latchdb_client::Error) -> E
where
    E: From<Error> + From<latchdb_client::Error>,
{
    use latchdb_client::Error::{Redis, Unreachable};
    match error {
        Unreachable(cause) | Redis(cause) => {
            Error::Connect { address: servers.to_string(), cause }.into()
        }
        error => error.into(),
    }
}

fn read_env_var(name: &str) -> Result<Option<String>, Error> {
    let text = env::var_os(name).map(OsString::into_string).transpose();
    text.map_err(|_| Error::Usage(format!("{name} is not UTF-8")))
}

fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|error| Error::Usage(format!("cannot read {}: {error}", path.display())))
}

/// Removes our passwords from the environment of `program`.
pub fn withhold_passwords(program: &mut process::Command) {
    program.env_remove(PASSWORD_VARIABLE);
    // Keep the addresses, or a nested `latchdb lock` would connect to another server.
    if let Some(urls) = env::var_os(URL_VARIABLE) {
        program.env(URL_VARIABLE, Servers::strip_passwords(&urls.to_string_lossy()));
    }
}

/// One authenticated, blocking connection. It neither retries nor reconnects.
pub struct Connection {
    address: String,
    connection: redis::Connection,
}

impl Connection {
    /// Connects to one node of a group, which then replies itself, even if there is no leader.
    pub fn open_direct(node: &ConnectionInfo) -> Result<Self, Error> {
        Self::open(node, Some(redis::cmd("GROUP").arg("DIRECT")))
            .map_err(|cause| Error::Connect { address: node.addr().to_string(), cause })
    }

    /// Authenticates explicitly rather than through `redis`, since `preamble` must precede `AUTH`.
    fn open(node: &ConnectionInfo, preamble: Option<&Cmd>) -> RedisResult<Self> {
        let no_handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
        let client = redis::Client::open(node.clone().set_redis_settings(no_handshake))?;
        let mut connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
        connection.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        if let Some(preamble) = preamble {
            preamble.exec(&mut connection)?;
        }
        let settings = node.redis_settings();
        if let Some(password) = settings.password() {
            redis::cmd("AUTH").arg(settings.username()).arg(password).exec(&mut connection)?;
        } else if let Err(error) = redis::cmd("PING").exec(&mut connection)
            && error.code() != Some("NOPERM")
        {
            return Err(error);
        }
        if settings.db() != 0 && preamble.is_none() {
            redis::cmd("SELECT").arg(settings.db()).exec(&mut connection)?;
        }
        connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self { address: node.addr().to_string(), connection })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Overrides the default reply timeout of 30 seconds. `None` disables it.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.run_exchange(|connection| connection.set_read_timeout(timeout))
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        self.run_exchange(|connection| command.query(connection))
    }

    /// Runs `exchange` on the underlying connection, and adds the address to its error.
    fn run_exchange<T>(
        &mut self,
        exchange: impl FnOnce(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T, Error> {
        exchange(&mut self.connection)
            .map_err(|cause| Error::Request { address: self.address.clone(), cause })
    }
}
