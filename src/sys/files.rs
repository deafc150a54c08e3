//! The file operations that `std` lacks.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use super::call::checked;
use super::descriptors::above_standard_streams;
use super::os;
pub use super::os::files::clock_ns;

/// Does not block on a named pipe, and leaves the access time alone where the caller is allowed to.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    let open = |flags| OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | flags).open(path);
    match open(os::files::KEEP_ACCESS_TIME) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => open(0),
        opened => opened,
    }
    .and_then(above_standard_streams)
}

/// Opens a directory, but not through a link.
pub fn open_directory(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

/// Opens a file that exists for locking and writing, but neither through a link nor waiting at a named pipe.
pub fn open_to_update(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Makes the file if need be, and does not block on a named pipe.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    let opened = OpenOptions::new().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path);
    opened.and_then(above_standard_streams)
}

/// Reads until `buffer`, which holds the file up to its position, is `size` long or the file ends. Zeroes no memory first.
pub fn read_up_to(file: &File, buffer: &mut Vec<u8>, size: usize) -> io::Result<()> {
    const DETOUR: usize = 2048;
    const PIECE: usize = 128 << 10;
    let wanted = size.saturating_sub(buffer.len());
    let slack = if wanted > PIECE { DETOUR } else { 0 };
    super::pages::reserve(buffer, wanted.saturating_add(slack))?;
    // On AMD's Zen 3 the kernel copies four times as slowly to just past the source's place in a page, which is where
    // `malloc` puts every large buffer. Reading further on, and moving each piece back within the CPU's cache, costs less.
    let is_unlucky = (1..32).contains(&(buffer.as_ptr().addr() % 4096));
    let (detour, most) = if is_unlucky { (slack, PIECE) } else { (0, wanted) };
    while let missing @ 1.. = size.saturating_sub(buffer.len()) {
        let spare = buffer.spare_capacity_mut().as_mut_ptr();
        // SAFETY: the buffer has room for `missing` more bytes and the detour, and the kernel fills `count` of them.
        unsafe {
            let count = checked(|| libc::read(file.as_raw_fd(), spare.add(detour).cast(), missing.min(most)))? as usize;
            if count == 0 {
                break;
            }
            if detour > 0 {
                spare.copy_from(spare.add(detour), count);
            }
            buffer.set_len(buffer.len() + count);
        }
    }
    Ok(())
}

/// Sets the modification time to now. Only a file's owner may give the time, which is finer than the kernel's own.
pub fn touch(file: &File) {
    if file.set_modified(SystemTime::now()).is_err() {
        // SAFETY: null asks for the present time.
        unsafe { libc::futimens(file.as_raw_fd(), std::ptr::null()) };
    }
}

/// Unlike dropping the file, this reports the failure of a write that a network mount had put off.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is given up, and closed once whatever the outcome.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Refuses a size at which a write would kill the process with `SIGXFSZ`.
pub fn check_size_limit(size: usize) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    if size as libc::rlim_t > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// Renames, but fails with `AlreadyExists` rather than replace a file.
pub fn rename_unless_present(from: &Path, to: &Path) -> io::Result<()> {
    let (source, target) = (CString::new(from.as_os_str().as_bytes())?, CString::new(to.as_os_str().as_bytes())?);
    let renamed = os::files::rename_exclusive(&source, &target);
    let is_unsupported = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::EOPNOTSUPP | libc::EPERM))
    };
    if !renamed.as_ref().is_err_and(is_unsupported) {
        return renamed;
    }
    // NFS has hard links instead. Some FUSE mounts have neither.
    match fs::hard_link(from, to) {
        Ok(()) => {
            _ = fs::remove_file(from);
            Ok(())
        }
        Err(error) if !is_unsupported(&error) => Err(error),
        Err(_) if to.try_exists()? => Err(ErrorKind::AlreadyExists.into()),
        Err(_) => fs::rename(from, to),
    }
}
