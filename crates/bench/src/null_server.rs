//! A null server: it counts request bytes and returns canned replies, which the generator validates
//! as usual. Its rate is the upper bound that the generator and the kernel impose.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener};

use latchdb_net::Stream;
use mio::{Events, Poll};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::socket::Socket;
use crate::template::{Expected, Fields, Request};

/// Starts the server on a thread, which exits when any connection closes. Returns its port.
/// It replies as if every id were zero, so `job` must have a single id.
pub fn start(job: &Job, connections: usize) -> Result<u16> {
    let [round] = &job.rounds[..] else {
        return Err(Error::Unsupported("the job takes several round trips".to_owned()));
    };
    let mut request = Vec::new();
    Request::new(&round.commands).write(&Fields::default(), &mut request);
    let reply = Expected::new(&round.replies).render_example(&Fields::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || serve(&listener, connections, request.len(), &reply));
    Ok(port)
}

fn serve(listener: &TcpListener, count: usize, request_len: usize, reply: &[u8]) -> io::Result<()> {
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for index in 0..count {
        connections.push((Socket::register(Stream::tcp(listener.accept()?.0)?, &poll, index)?, 0));
    }
    let (mut events, mut input) = (Events::with_capacity(count), vec![0; 64 << 10]);
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            let (socket, unanswered_bytes) = &mut connections[event.token().0];
            let mut len = input.len();
            while len == input.len() {
                len = match socket.stream.read(&mut input) {
                    Ok(0) => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                    result => result?,
                };
                *unanswered_bytes += len;
            }
            (0..*unanswered_bytes / request_len)
                .for_each(|_| socket.output.extend_from_slice(reply));
            *unanswered_bytes %= request_len;
            socket.flush()?;
        }
    }
}
