//! Wraps streams in TLS, and reloads the certificate files when they change.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use latchdb_settings::Settings;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConnection};
use tracing::{info, warn};

use crate::credentials::Credentials;
use crate::{Error, Stream};

/// The minimum interval between checks for changed files. A new connection triggers the check.
const RELOAD_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Wraps streams in TLS. Clones share one set of credentials.
#[derive(Clone)]
pub struct Tls(Arc<Mutex<TlsState>>);

struct TlsState {
    settings: Settings,
    credentials: Credentials,
    versions: FileVersions,
    checked_at: Instant,
}

/// Inode, size and ctime of each file: enough to detect that it was rewritten or replaced.
type FileVersions = [Option<(u64, u64, i64, i64)>; 6];

fn read_file_versions(settings: &Settings) -> FileVersions {
    let paths = [
        &settings.tls_cert_file,
        &settings.tls_key_file,
        &settings.tls_ca_cert_file,
        &settings.tls_ca_cert_dir,
        &settings.tls_client_cert_file,
        &settings.tls_client_key_file,
    ];
    paths.map(|path| {
        let file = path.as_ref()?.metadata().ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    })
}

impl Tls {
    /// Loads the TLS files. Returns `None` if neither `tls-port` nor `tls-replication` is set.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, Error> {
        if settings.tls_port == 0 && !settings.tls_replication {
            return Ok(None);
        }
        let state = TlsState {
            versions: read_file_versions(settings),
            credentials: Credentials::load(settings)?,
            settings: settings.clone(),
            checked_at: Instant::now(),
        };
        Ok(Some(Self(Arc::new(Mutex::new(state)))))
    }

    /// Starts a server session on a stream from which nothing has been read.
    pub fn accept(&self, stream: Stream) -> io::Result<Stream> {
        let config = self.lock_and_refresh().credentials.server.clone();
        Ok(stream.with_tls(ServerConnection::new(config).map_err(io::Error::other)?))
    }

    /// Starts a client session with another node, whose certificate must name `host`: a DNS name or
    /// an IP address. Without `tls-replication` the stream stays unencrypted.
    pub fn connect(&self, stream: Stream, host: &str) -> io::Result<Stream> {
        let Some(config) = self.lock_and_refresh().credentials.client.clone() else {
            return Ok(stream);
        };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        Ok(stream.with_tls(ClientConnection::new(config, name).map_err(io::Error::other)?))
    }

    fn lock_and_refresh(&self) -> MutexGuard<'_, TlsState> {
        let mut state = self.0.lock().expect("the TLS state mutex is not poisoned");
        if state.checked_at.elapsed() >= RELOAD_CHECK_INTERVAL {
            state.reload_if_changed();
        }
        state
    }
}

impl TlsState {
    /// A partially renewed set of files fails to load, and is retried when the next file changes.
    fn reload_if_changed(&mut self) {
        self.checked_at = Instant::now();
        let versions = read_file_versions(&self.settings);
        if std::mem::replace(&mut self.versions, versions) == versions {
            return;
        }
        match Credentials::load(&self.settings) {
            Ok(credentials) => {
                self.credentials = credentials;
                info!("read the changed TLS files");
            }
            Err(cause) => warn!("keeping the earlier TLS certificates: {cause}"),
        }
    }
}
