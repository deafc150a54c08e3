//! Folders of files: the second built-in value type.

use std::ffi::{CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use super::boundary::{self, borrow, call, is_null, shield};
use super::bytes::kiln_bytes;
use super::status::{KILN_OK, kiln_status};
use super::value::{kiln_sink, kiln_value_type};
use crate::{Directory, DirectoryType, Payload, Result, ValueType};

/// A temporary folder: the value of a cache whose type is `kiln_directory_type()`.
pub struct kiln_directory {
    directory: Directory,
    path: CString,
}

impl kiln_directory {
    fn new(directory: Directory) -> Self {
        Self { path: CString::new(directory.path().as_os_str().as_bytes()).unwrap_or_default(), directory }
    }
}

unsafe fn type_in(parent: *const c_char) -> DirectoryType {
    // SAFETY: passed on from the caller.
    let parent = unsafe { boundary::c_string(parent) }.to_bytes();
    DirectoryType { parent: (!parent.is_empty()).then(|| OsStr::from_bytes(parent).into()) }
}

unsafe fn directory<'a>(value: *const c_void) -> Result<&'a Directory> {
    // SAFETY: the caller passes NULL or a live `kiln_directory`.
    unsafe { borrow(value.cast::<kiln_directory>(), "directory") }.map(|value| &value.directory)
}

unsafe extern "C" fn destroy(_: *mut c_void, value: *mut c_void) {
    // SAFETY: the header's contract.
    unsafe { kiln_directory_free(value.cast()) }
}

unsafe extern "C" fn weigh(_: *mut c_void, value: *const c_void) -> u64 {
    // SAFETY: the header's contract.
    shield(|| unsafe { directory(value) }.map_or(0, |value| DirectoryType::default().weigh(value))).unwrap_or(0)
}

unsafe extern "C" fn serialize(_: *mut c_void, value: *const c_void, sink: *mut kiln_sink) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract.
        let (value, sink) = unsafe { (directory(value)?, sink.as_mut().ok_or_else(|| is_null("sink"))?) };
        sink.write(|buffer| DirectoryType::default().serialize(value, buffer))
    })
}

unsafe extern "C" fn deserialize(
    parent: *mut c_void,
    data: *const c_void,
    size: usize,
    out: *mut *mut c_void,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        let unpack = || type_in(parent.cast()).unpack(boundary::bytes(data, size, "data")?).map(kiln_directory::new);
        boundary::call_for_handle(out.cast(), unpack)
    }
}

unsafe extern "C" fn equal(_: *mut c_void, a: *const c_void, b: *const c_void, same: *mut bool) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract.
        let (same, a, b) = unsafe { (boundary::output(same, "same", false)?, directory(a)?, directory(b)?) };
        *same = DirectoryType::default().equal(a, b)?;
        Ok(KILN_OK)
    })
}

unsafe extern "C" fn has_perished(_: *mut c_void, value: *const c_void) -> bool {
    // SAFETY: the header's contract.
    shield(|| unsafe { directory(value) }.is_ok_and(|value| DirectoryType::default().has_perished(value)))
        .unwrap_or(true)
}

/// The type of `kiln_directory` values, for `kiln_options.value_type`. It lives for ever, and your own type's callbacks
/// may call its callbacks. Its `context` is the `parent` in which it unpacks folders: to choose one, copy the struct.
/// Does not block.
#[unsafe(no_mangle)]
pub extern "C" fn kiln_directory_type() -> *const kiln_value_type {
    const TYPE: &kiln_value_type = &kiln_value_type {
        struct_size: size_of::<kiln_value_type>(),
        context: ptr::null_mut(),
        destroy: Some(destroy),
        weigh: Some(weigh),
        serialize: Some(serialize),
        deserialize: Some(deserialize),
        equal: Some(equal),
        free_context: None,
        has_perished: Some(has_perished),
        can_perish: None,
    };
    TYPE
}

/// Makes an empty folder in `parent`, which the caller owns until it hands it to a cache. NULL stands for `$TMPDIR`, or
/// else `/tmp`. Blocks on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_directory_new(parent: *const c_char, out: *mut *mut kiln_directory) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { boundary::call_for_handle(out, || type_in(parent).create().map(kiln_directory::new)) }
}

/// The folder's absolute path, which `directory` owns; NULL for NULL. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_directory_path(directory: *const kiln_directory) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { directory.as_ref() }.map_or(ptr::null(), |directory| directory.path.as_ptr())
}

/// What the type's `serialize` would write, in a byte string that the caller owns. Borrows `directory`, and blocks on the
/// file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_directory_pack(
    directory: *const kiln_directory,
    out: *mut *mut kiln_bytes,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        boundary::call_for_handle(out, || {
            let mut buffer = Vec::new();
            self::directory(directory.cast())?.pack_into(&mut buffer)?;
            Ok(kiln_bytes(Payload { range: 0..buffer.len(), buffer }))
        })
    }
}

/// Frees a directory that was never handed to a cache. Removes its folder, unless the other side of a fork still has it.
/// Blocks on the file system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_directory_free(directory: *mut kiln_directory) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(directory) }));
}
