//! Sockets that never block.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// Returns at once. The socket becomes writable when it has connected, or has an error to take.
pub fn start_connecting(address: SocketAddr) -> io::Result<TcpStream> {
    // SAFETY: zero is a valid value of each. Some systems have further fields, which may be left so.
    let (mut v4, mut v6) = unsafe { std::mem::zeroed::<(libc::sockaddr_in, libc::sockaddr_in6)>() };
    match address {
        SocketAddr::V4(address) => {
            (v4.sin_family, v4.sin_port) = (libc::AF_INET as _, address.port().to_be());
            v4.sin_addr.s_addr = address.ip().to_bits().to_be();
            connect(libc::AF_INET, &v4)
        }
        SocketAddr::V6(address) => {
            (v6.sin6_family, v6.sin6_port) = (libc::AF_INET6 as _, address.port().to_be());
            (v6.sin6_flowinfo, v6.sin6_scope_id) = (address.flowinfo(), address.scope_id());
            v6.sin6_addr.s6_addr = address.ip().octets();
            connect(libc::AF_INET6, &v6)
        }
    }
}

fn connect<A>(family: libc::c_int, address: &A) -> io::Result<TcpStream> {
    let socket = super::os::socket::new(family)?;
    // SAFETY: the call reads that many bytes of `address`.
    if unsafe { libc::connect(socket.as_raw_fd(), std::ptr::from_ref(address).cast(), size_of::<A>() as _) } == 0 {
        return Ok(socket);
    }
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(libc::EINPROGRESS) { Ok(socket) } else { Err(error) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// False if the time ran out, or a signal came, before the socket was ready.
pub fn wait(socket: &TcpStream, direction: Direction, timeout: Duration) -> io::Result<bool> {
    let events = if direction == Direction::Read { libc::POLLIN } else { libc::POLLOUT };
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 };
    let milliseconds = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the call reads and writes the one `pollfd`.
    match unsafe { libc::poll(&raw mut watched, 1, milliseconds) } {
        ready @ 0.. => Ok(ready > 0),
        _ => Some(io::Error::last_os_error())
            .filter(|error| error.kind() != ErrorKind::Interrupted)
            .map_or(Ok(false), Err),
    }
}
