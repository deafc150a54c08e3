//! Locks on single bytes of a file. They belong to the open file, so the kernel releases them when their holder dies.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::call::checked;
use super::fork::Uninherited;

pub struct LockFile(Uninherited<File>);

impl LockFile {
    pub fn open(open: impl FnMut() -> io::Result<File>) -> io::Result<Self> {
        Uninherited::open(open).map(Self)
    }

    /// Fails in the child of a `fork`, which must neither hold nor release its parent's locks.
    pub fn file(&self) -> io::Result<&File> {
        self.0.get()
    }

    /// Whether the byte is now locked, by this open file alone.
    pub fn try_lock(&self, byte: u64) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK as _, byte) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Takes a lock that others may take too.
    pub fn share(&self, byte: u64) -> io::Result<()> {
        self.control(libc::F_OFD_SETLK, libc::F_RDLCK as _, byte).map(drop)
    }

    /// Whether another open file has a lock of either kind on the byte.
    pub fn is_locked(&self, byte: u64) -> io::Result<bool> {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK as _, byte).map(|found| found != libc::F_UNLCK as libc::c_short)
    }

    pub fn unlock(&self, byte: u64) {
        _ = self.control(libc::F_OFD_SETLK, libc::F_UNLCK as _, byte);
    }

    fn control(&self, command: libc::c_int, kind: libc::c_short, byte: u64) -> io::Result<libc::c_short> {
        let descriptor = self.file()?.as_raw_fd();
        let mut lock =
            libc::flock { l_type: kind, l_whence: libc::SEEK_SET as _, l_start: byte as _, l_len: 1, l_pid: 0 };
        // SAFETY: these commands read and write one `flock`.
        checked(|| unsafe { libc::fcntl(descriptor, command, &raw mut lock) })?;
        Ok(lock.l_type)
    }
}
