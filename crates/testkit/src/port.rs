//! Port reservations that outlast a server's restarts.

use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A socket that is bound but not listening. The kernel does not assign its port as an ephemeral
/// one, but a server that binds the port explicitly can still listen on it.
pub struct ReservedPort {
    pub number: u16,
    _socket: Socket,
}

impl ReservedPort {
    pub fn reserve() -> Self {
        Self::bind(0).expect("reserving a port")
    }

    pub fn reserve_consecutive<const N: usize>() -> [Self; N] {
        loop {
            let first = Self::reserve();
            let following = (first.number..u16::MAX).skip(1).take(N - 1).map_while(|number| {
                // Without `SO_REUSEADDR`, this bind fails if another test has reserved the port.
                let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
                probe.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, number)).into()).ok()?;
                drop(probe);
                Self::bind(number).ok()
            });
            if let Ok(ports) = Vec::from_iter([first].into_iter().chain(following)).try_into() {
                return ports;
            }
        }
    }

    fn bind(number: u16) -> std::io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, number)).into())?;
        let number = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        Ok(Self { number, _socket: socket })
    }
}
