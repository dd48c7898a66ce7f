//! Listening sockets.

use std::fmt::{self, Display};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use latchdb_settings::{BindAddress, Settings};
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Endpoints, Error, Stream, Tls};

const BACKLOG: i32 = 4096;

/// A non-blocking listener. It displays as its address.
pub struct Listener(Kind);

enum Kind {
    Tcp { socket: TcpListener, address: SocketAddr, tls: Option<Tls> },
    Unix { socket: UnixListener, path: PathBuf },
}

impl Listener {
    /// Opens all client listeners, in the order `port`, `tls-port`, `unixsocket`.
    /// `tls` is the result of [`Tls::from_settings`].
    pub fn open_all(settings: &Settings, tls: Option<&Tls>) -> Result<Vec<Self>, Error> {
        let mut listeners = Vec::new();
        if let Some(port) = settings.get_plaintext_port() {
            listeners.extend(Self::open_port(&settings.bind, port, None)?);
        }
        if settings.tls_port != 0 {
            let tls = tls.ok_or(Error::Incomplete("tls-port needs a certificate"))?;
            listeners.extend(Self::open_port(&settings.bind, settings.tls_port, Some(tls))?);
        }
        if let Some(path) = &settings.unixsocket {
            let to_listen_error = |cause| Error::Listen { address: format!("{path:?}"), cause };
            listeners
                .push(Self::open_unix(path, settings.unixsocketperm).map_err(to_listen_error)?);
        }
        Ok(listeners)
    }

    /// Listens on the same port of each address. If `port` is 0, the port that the kernel assigns
    /// to the first address is used for all of them.
    pub fn open_port(
        addresses: &[BindAddress],
        mut port: u16,
        tls: Option<&Tls>,
    ) -> Result<Vec<Self>, Error> {
        let mut listeners = Vec::new();
        for &BindAddress { ip, is_optional } in addresses {
            let address = SocketAddr::new(ip, port);
            match Self::open_tcp(address, tls) {
                Ok(listener) => {
                    port = listener.port().unwrap_or(port);
                    listeners.push(listener);
                }
                Err(cause) if is_optional && is_address_unavailable(&cause) => {
                    tracing::info!("not listening on the optional address {ip}: {cause}");
                }
                Err(cause) => return Err(Error::Listen { address: address.to_string(), cause }),
            }
        }
        if listeners.is_empty() { Err(Error::NoAddress) } else { Ok(listeners) }
    }

    fn open_tcp(address: SocketAddr, tls: Option<&Tls>) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from(socket);
        Ok(Self(Kind::Tcp { address: socket.local_addr()?, socket, tls: tls.cloned() }))
    }

    fn open_unix(path: &Path, mode: u32) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        remove_stale_socket(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address)?;
        // No client can connect before `listen`, so the default mode is never exposed.
        if mode != 0 {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        socket.listen(BACKLOG)?;
        Ok(Self(Kind::Unix { socket: socket.into(), path: path.to_owned() }))
    }

    /// Accepts one connection. Fails with `WouldBlock` if none is pending, and with
    /// `ConnectionAborted` if the peer has already disconnected.
    pub fn accept(&self) -> io::Result<(Stream, Endpoints)> {
        let to_aborted_error = |cause| io::Error::new(ErrorKind::ConnectionAborted, cause);
        match &self.0 {
            Kind::Tcp { socket, tls, .. } => {
                let (socket, peer) = socket.accept()?;
                let local = socket.local_addr().map_err(to_aborted_error)?;
                let mut stream = Stream::tcp(socket).map_err(to_aborted_error)?;
                if let Some(tls) = tls {
                    stream = tls.accept(stream)?;
                }
                Ok((stream, Endpoints::Tcp { peer, local }))
            }
            Kind::Unix { socket, path } => {
                let stream = Stream::unix(socket.accept()?.0).map_err(to_aborted_error)?;
                Ok((stream, Endpoints::unix(&path.to_string_lossy())))
            }
        }
    }

    /// `None` for a Unix socket.
    pub fn port(&self) -> Option<u16> {
        match &self.0 {
            Kind::Tcp { address, .. } => Some(address.port()),
            Kind::Unix { .. } => None,
        }
    }

    /// Whether the listener is reachable only from this host.
    pub fn is_loopback(&self) -> bool {
        match &self.0 {
            Kind::Tcp { address, .. } => address.ip().is_loopback(),
            Kind::Unix { .. } => true,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.0, Kind::Tcp { tls: Some(_), .. })
    }
}

/// Whether `error` means that the host lacks the address or its address family.
fn is_address_unavailable(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::PROTONOSUPPORT))
}

/// Removes a socket file left by a killed server. A socket that is in use stays, so `bind` fails.
fn remove_stale_socket(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("the path exists and is not a socket"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    probe.set_nonblocking(true)?;
    match probe.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}

impl Display for Listener {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Kind::Tcp { address, tls: None, .. } => write!(out, "{address}"),
            Kind::Tcp { address, .. } => write!(out, "tls://{address}"),
            Kind::Unix { path, .. } => write!(out, "unix://{}", path.display()),
        }
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        match &self.0 {
            Kind::Tcp { socket, .. } => socket.as_raw_fd(),
            Kind::Unix { socket, .. } => socket.as_raw_fd(),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Kind::Unix { path, .. } = &self.0 {
            // If this fails, the next start removes the stale socket file.
            let _ = fs::remove_file(path);
        }
    }
}
