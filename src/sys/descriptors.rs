//! Descriptors in a process that is the host's: it may close its standard streams, close ours, or fork.

use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::call::checked;

/// A file or a socket.
pub trait Descriptor: AsRawFd + From<OwnedFd> {}
impl<T: AsRawFd + From<OwnedFd>> Descriptor for T {}

/// Renumbers a descriptor that took the place of a closed standard stream, where the host's output would reach it.
pub fn above_standard_streams<T: Descriptor>(opened: T) -> io::Result<T> {
    if opened.as_raw_fd() > libc::STDERR_FILENO {
        return Ok(opened);
    }
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
    unsafe {
        let copy = checked(|| libc::fcntl(opened.as_raw_fd(), libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1))?;
        Ok(OwnedFd::from_raw_fd(copy).into())
    }
}

/// A descriptor's number and what it was open on. Once the host has closed it, the number may be one of the host's.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    number: RawFd,
    device: libc::dev_t,
    inode: libc::ino_t,
}

impl Identity {
    fn of(number: RawFd) -> io::Result<Self> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: the call fills `status` if it succeeds.
        let status = unsafe { checked(|| libc::fstat(number, status.as_mut_ptr())).map(|_| status.assume_init()) }?;
        Ok(Self { number, device: status.st_dev, inode: status.st_ino })
    }

    /// A file that has gone stale on a network mount cannot be asked, and is taken to be ours still.
    pub fn is_current(self) -> bool {
        Self::of(self.number).map_or_else(|error| error.raw_os_error() != Some(libc::EBADF), |now| now == self)
    }

    /// # Safety
    /// Its `Kept` is neither used nor dropped afterwards.
    pub unsafe fn close(self) {
        if self.is_current() {
            // SAFETY: it is still ours, and the caller gives it up.
            unsafe { libc::close(self.number) };
        }
    }
}

/// A descriptor that stays open between calls of the host. It is neither used nor closed once the host has closed it.
pub struct Kept<T: Descriptor> {
    inner: ManuallyDrop<T>,
    pub identity: Identity,
}

impl<T: Descriptor> Kept<T> {
    pub fn new(opened: T) -> io::Result<Self> {
        let inner = above_standard_streams(opened)?;
        Ok(Self { identity: Identity::of(inner.as_raw_fd())?, inner: ManuallyDrop::new(inner) })
    }

    pub fn get(&self) -> io::Result<&T> {
        if self.identity.is_current() { Ok(&self.inner) } else { Err(io::Error::from_raw_os_error(libc::EBADF)) }
    }
}

impl<T: Descriptor> Drop for Kept<T> {
    fn drop(&mut self) {
        if self.identity.is_current() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}
