//! Making sockets.

use std::io;
use std::net::TcpStream;
use std::os::fd::FromRawFd;

use crate::sys::call::checked;

/// It never blocks, and does not survive `exec`.
pub fn new(family: libc::c_int) -> io::Result<TcpStream> {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
    unsafe { checked(|| libc::socket(family, kind, 0)).map(|descriptor| TcpStream::from_raw_fd(descriptor)) }
}
