//! The one place where panics stop and raw arguments become Rust ones.

use std::any::Any;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr;

use super::status::{KILN_OK, kiln_status, report};
use crate::{Error, ErrorKind, Result};

/// Runs the body of a call that returns a status. The error is reported after the body's locals have been dropped, so
/// no destructor of the host can overwrite it.
#[inline]
pub fn call(body: impl FnOnce() -> Result<kiln_status>) -> kiln_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => report(&error),
        Err(panic) => report_panic(panic),
    }
}

/// Runs the body of a call that makes a handle.
pub unsafe fn call_for_handle<T>(out: *mut *mut T, body: impl FnOnce() -> Result<T>) -> kiln_status {
    call(|| {
        // SAFETY: passed on from the caller.
        let out = unsafe { output(out, "out", ptr::null_mut()) }?;
        *out = Box::into_raw(Box::new(body()?));
        Ok(KILN_OK)
    })
}

/// Runs the body of a call that has no status to return.
#[inline]
pub fn shield<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).map_err(report_panic).ok()
}

#[cold]
fn report_panic(panic: Box<dyn Any + Send>) -> kiln_status {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    report(&Error::new(ErrorKind::Internal, format!("a bug in kilncache: {}", text.unwrap_or("a panic"))))
}

#[cold]
pub fn is_null(name: &str) -> Error {
    Error::invalid(format!("{name} is NULL"))
}

/// Borrows a handle or an input.
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller passes NULL or a pointer that is valid for the call.
    unsafe { pointer.as_ref() }.ok_or_else(|| is_null(name))
}

/// Takes back a handle that `Box::into_raw` gave out.
pub unsafe fn take<T>(handle: *mut T) -> Option<Box<T>> {
    // SAFETY: the caller passes NULL or gives up a live handle.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle) })
}

/// Sets an output to `blank`, which it keeps if the call fails.
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str, blank: T) -> Result<&'a mut T> {
    // SAFETY: passed on from the caller.
    unsafe { optional_output(pointer, blank) }.ok_or_else(|| is_null(name))
}

#[inline]
pub unsafe fn optional_output<'a, T>(pointer: *mut T, blank: T) -> Option<&'a mut T> {
    // SAFETY: the caller passes NULL or a pointer that may be written, though perhaps not yet read.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.map(|place| place.write(blank))
}

/// Borrows `size` elements. With none, the pointer may be NULL.
pub unsafe fn slice<'a, T>(start: *const T, size: usize, name: &str) -> Result<&'a [T]> {
    if size == 0 {
        Ok(&[])
    } else if start.is_null() {
        Err(Error::invalid(format!("{name} is NULL, but its size is {size}")))
    } else if size > isize::MAX as usize / size_of::<T>() {
        Err(Error::limit(format!("the size of {name}, {size}, is more than memory can hold")))
    } else {
        // SAFETY: the caller passes that many elements, valid for the call.
        Ok(unsafe { std::slice::from_raw_parts(start, size) })
    }
}

pub unsafe fn bytes<'a>(start: *const c_void, size: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: passed on from the caller.
    unsafe { slice(start.cast(), size, name) }
}

/// Borrows a C string. NULL is the empty one.
pub unsafe fn c_string<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: the caller passes NULL or a terminated string that is valid for the call.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

/// Copies a message, whatever its encoding.
pub unsafe fn lossy_text(text: *const c_char) -> String {
    // SAFETY: passed on from the caller.
    unsafe { c_string(text) }.to_string_lossy().into_owned()
}

/// Borrows a string that identifies something, so that it must not be altered to make it UTF-8.
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: passed on from the caller.
    unsafe { c_string(text) }.to_str().map_err(|_| Error::invalid(format!("{name} is not UTF-8")))
}

/// Borrows a path or a name, in any encoding.
pub unsafe fn path<'a>(text: *const c_char, name: &str) -> Result<&'a Path> {
    if text.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: passed on from the caller.
    Ok(OsStr::from_bytes(unsafe { c_string(text) }.to_bytes()).as_ref())
}

/// Owns the context of one of the host's callbacks.
pub struct HostContext {
    pub pointer: *mut c_void,
    pub free: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the header requires callbacks, and so their contexts, to work on any thread.
unsafe impl Send for HostContext {}
// SAFETY: as above.
unsafe impl Sync for HostContext {}

impl HostContext {
    pub fn get(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for HostContext {
    fn drop(&mut self) {
        // SAFETY: the host's callback, with the host's context.
        self.free.inspect(|free| unsafe { free(self.pointer) });
    }
}

pub fn check_flags(flags: u64, known: u64, name: &str) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(Error::invalid(format!("{name} has the unknown flag {unknown:#x}"))),
    }
}

/// No struct will grow past this, so a larger `struct_size` is an uninitialized one.
const LARGEST_STRUCT: usize = 4096;

/// A struct that starts with `struct_size` and grows at its end.
///
/// # Safety
/// It has no padding, and any bytes are a valid value of it.
pub unsafe trait Growable: Copy {
    const NAME: &str;
    /// Its size in the first release. This never changes.
    const LEAST_SIZE: usize;

    fn zeroed() -> Self {
        // SAFETY: promised by the implementation.
        unsafe { std::mem::zeroed() }
    }

    /// The fields that both sides know, with the others zero, and without any check. NULL is all zero.
    unsafe fn read_unchecked(source: *const Self) -> Self {
        let mut copy = Self::zeroed();
        if !source.is_null() {
            // SAFETY: the caller's struct is as long as its first field says.
            unsafe {
                let size = source.cast::<usize>().read().min(size_of::<Self>());
                let whole_words = size - size % size_of::<usize>();
                ptr::copy_nonoverlapping(source.cast::<u8>(), ptr::from_mut(&mut copy).cast(), whole_words);
            }
        }
        copy
    }

    /// As `read_unchecked`, but refuses a struct that is too short, or that sets a field from a later release.
    #[inline]
    unsafe fn read(source: *const Self) -> Result<Self> {
        // SAFETY: the caller's struct is as long as its first field says.
        unsafe {
            if source.is_null() {
                Ok(Self::zeroed())
            } else if source.cast::<usize>().read() == size_of::<Self>() {
                Ok(source.read())
            } else {
                Self::read_other_size(source)
            }
        }
    }

    #[cold]
    unsafe fn read_other_size(source: *const Self) -> Result<Self> {
        // SAFETY: the caller's struct is as long as its first field says.
        unsafe {
            let size = Self::checked_size(source)?;
            if (size_of::<Self>()..size).any(|offset| source.cast::<u8>().add(offset).read() != 0) {
                let (name, known) = (Self::NAME, size_of::<Self>());
                return Err(Error::invalid(format!(
                    "{name}.struct_size is {size}, and it sets a field past the {known} bytes that this version of the \
                     library knows"
                )));
            }
            Ok(Self::read_unchecked(source))
        }
    }

    /// Fills `target` as far as both sides know it, and sets its `struct_size` to say how far.
    unsafe fn write(self, target: *mut Self) -> Result<()> {
        // SAFETY: the caller's struct is as long as its first field says.
        unsafe {
            let size = Self::checked_size(target)?.min(size_of::<Self>());
            ptr::copy_nonoverlapping(ptr::from_ref(&self).cast::<u8>(), target.cast(), size);
            target.cast::<usize>().write(size);
        }
        Ok(())
    }

    unsafe fn checked_size(source: *const Self) -> Result<usize> {
        // SAFETY: the caller passes a struct, which starts with its size.
        let size = unsafe { source.cast::<usize>().read() };
        if !(Self::LEAST_SIZE..=LARGEST_STRUCT).contains(&size) {
            return Err(Error::invalid(format!("{0}.struct_size is {size}: set it to sizeof({0})", Self::NAME)));
        }
        Ok(size)
    }
}

/// Implements [`Growable`], and has the compiler check that the named fields fill the struct.
macro_rules! growable {
    ($name:ident, least_size = $least:literal, [$($field:ident),+ $(,)?]) => {
        // SAFETY: the fields are integers, raw pointers and optional function pointers, and leave no gap.
        unsafe impl $crate::ffi::boundary::Growable for $name {
            const NAME: &str = stringify!($name);
            const LEAST_SIZE: usize = $least;
        }
        const _: () = {
            // SAFETY: as above.
            let $name { struct_size, $($field),+ } = unsafe { std::mem::zeroed() };
            assert!(size_of_val(&struct_size) $(+ size_of_val(&$field))+ == size_of::<$name>(), "implicit padding");
            assert!($least <= size_of::<$name>());
        };
    };
}
pub(super) use growable;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::status::{KILN_INTERNAL, last_error};

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(call(|| panic!("index {} is taken", 7)), KILN_INTERNAL);
        // SAFETY: the message is a C string, valid until the next call.
        assert_eq!(unsafe { lossy_text(last_error()) }, "a bug in kilncache: index 7 is taken");
        assert_eq!(shield::<()>(|| panic!("no status")), None);
    }
}
