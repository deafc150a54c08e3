//! Telling a ticket what its build reads.

use std::ffi::{c_char, c_void};

use super::boundary::{self, call};
use super::status::{KILN_OK, kiln_status};
use super::ticket::kiln_ticket;
use crate::{Build, Error, Result};

/// A malformed argument leaves the dependencies unknown, so that a host which ignores the status still gets no stale value.
unsafe fn tell<T>(ticket: *mut kiln_ticket, argument: Result<T>, note: impl FnOnce(&Build, T)) -> kiln_status {
    call(|| {
        // SAFETY: passed on from the caller.
        let given = unsafe { ticket.as_ref() }.map(|handle| Build::clone(&handle.ticket));
        let no_build = || Error::invalid("there is no build on this thread: say it in the builder, or to its ticket");
        let build = given.or_else(Build::current).ok_or_else(no_build)?;
        note(&build, argument.inspect_err(|error| build.doubt(error.to_string()))?);
        Ok(KILN_OK)
    })
}

/// Says that the build read this file. Its entry is then used only where the file has the same content. If the file
/// cannot be read, or changes during the build, the value is returned and not kept.
///
/// For this call and its like, a NULL ticket is the innermost build on the calling thread, such as that of
/// `kiln_cache_get_or_create`. Any thread may make them. They borrow their arguments, and block only on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_file(ticket: *mut kiln_ticket, path: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(path, "path"), Build::depends_on_file) }
}

/// Says that the build looked for this path, and found nothing there. Blocks only on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_absence(ticket: *mut kiln_ticket, path: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(path, "path"), Build::depends_on_absence) }
}

/// Says that the build listed the names in this folder. Blocks only on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_listing(
    ticket: *mut kiln_ticket,
    folder: *const c_char,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(folder, "folder"), Build::depends_on_listing) }
}

/// Says that the build reads this environment variable, which may be unset. Its value at this call counts, and the entry
/// holds only a digest of that. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_variable(ticket: *mut kiln_ticket, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(name, "name"), Build::depends_on_variable) }
}

/// Says that the build ran this program, as found on `PATH`, or did not find it there. Blocks only on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_program(ticket: *mut kiln_ticket, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(name, "name"), Build::depends_on_program) }
}

/// Says that the build read each file in a compiler's dependency file, as `-MD` writes it. Relative names in it start at
/// `directory`, or if that is NULL at the working directory. Blocks only on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_depfile(
    ticket: *mut kiln_ticket,
    path: *const c_char,
    directory: *const c_char,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        let directory = boundary::path(directory, "directory").ok();
        tell(ticket, boundary::path(path, "path"), |build, path| build.depends_on_depfile(path, directory))
    }
}

/// Says that the value is right only under a condition of the host's own, which a request's `guard` judges from a copy of
/// these bytes. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_depends_on_guard(
    ticket: *mut kiln_ticket,
    data: *const c_void,
    size: usize,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::bytes(data, size, "data"), Build::depends_on_guard) }
}

/// Says that the build makes this file or folder itself, so that nothing at or below it is a dependency. Blocks only on
/// the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_ignore(ticket: *mut kiln_ticket, path: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { tell(ticket, boundary::path(path, "path"), Build::ignore) }
}
