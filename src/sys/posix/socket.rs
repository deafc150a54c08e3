//! Making sockets.

use std::io;
use std::net::TcpStream;
use std::os::fd::FromRawFd;

use crate::sys::call::checked;

/// It never blocks, and does not survive `exec`.
pub fn new(family: libc::c_int) -> io::Result<TcpStream> {
    // SAFETY: nothing else owns the descriptor that the first call makes, and the last reads one `int`.
    unsafe {
        let descriptor = checked(|| libc::socket(family, libc::SOCK_STREAM, 0))?;
        let socket = TcpStream::from_raw_fd(descriptor);
        checked(|| libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC))?;
        // Elsewhere `std` asks for that with each write.
        #[cfg(target_vendor = "apple")]
        checked(|| {
            libc::setsockopt(descriptor, libc::SOL_SOCKET, libc::SO_NOSIGPIPE, std::ptr::from_ref(&1).cast(), 4)
        })?;
        socket.set_nonblocking(true).map(|()| socket)
    }
}
