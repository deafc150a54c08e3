//! Keys that are objects of the host.

use std::any::Any;
use std::ffi::c_void;

use super::boundary::{Growable, growable, is_null};
use super::status::{call_host_unchanged, kiln_status};
use crate::{Error, HostKey, Key, Result};

/// A key that cannot be bytes. Pass its address and size as the key, with `KILN_KEY_HOST`. Its entry lives in memory only.
///
/// Two keys are compared only if they have the same `hash`, `context` and `equal`. A callback's failure ends the call with
/// its status and message. `context` must stay valid until the last `destroy`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_host_key {
    pub struct_size: usize,
    /// The same for equal objects.
    pub hash: u64,
    /// Borrowed for the call.
    pub object: *mut c_void,
    /// Passed to every callback.
    pub context: *mut c_void,
    /// Compares the caller's object with one that the cache has kept.
    pub equal: Option<
        unsafe extern "C" fn(context: *mut c_void, a: *const c_void, b: *const c_void, same: *mut bool) -> kiln_status,
    >,
    /// Makes the copy that the cache keeps. NULL: it keeps the pointer, and `destroy` must be NULL too.
    pub clone: Option<
        unsafe extern "C" fn(context: *mut c_void, object: *const c_void, copy: *mut *mut c_void) -> kiln_status,
    >,
    /// Called once for each copy, when nothing needs it any more.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void, copy: *mut c_void)>,
}
growable!(kiln_host_key, least_size = 56, [hash, object, context, equal, clone, destroy]);

pub struct HostObject {
    key: kiln_host_key,
    is_copy: bool,
}

// SAFETY: the header requires callbacks, and so their context and objects, to work on any thread.
unsafe impl Send for HostObject {}
// SAFETY: as above.
unsafe impl Sync for HostObject {}

impl HostObject {
    #[inline]
    pub unsafe fn borrow(key: *const c_void, key_size: usize) -> Result<Self> {
        let source = key.cast::<kiln_host_key>();
        // SAFETY: the caller passes `key_size` bytes, and no more than that are read.
        let key = unsafe {
            if source.is_null() || key_size < size_of::<usize>() || source.cast::<usize>().read() != key_size {
                return Err(Error::invalid("with KILN_KEY_HOST, key is a kiln_host_key and key_size its struct_size"));
            }
            kiln_host_key::read(source)?
        };
        if key.equal.is_none() {
            return Err(is_null("kiln_host_key.equal"));
        }
        if key.clone.is_none() && key.destroy.is_some() {
            return Err(Error::invalid("kiln_host_key.clone is NULL, so there would be no copy for destroy"));
        }
        Ok(Self { key: kiln_host_key { struct_size: size_of::<kiln_host_key>(), ..key }, is_copy: false })
    }
}

/// A key as the `key` and `key_size` of a call.
pub fn raw_parts(key: Key<'_>) -> (*const c_void, usize) {
    match key.host_object().and_then(|object| (object as &dyn Any).downcast_ref::<HostObject>()) {
        Some(object) => ((&raw const object.key).cast(), object.key.struct_size),
        None => (key.bytes().as_ptr().cast(), key.bytes().len()),
    }
}

impl HostKey for HostObject {
    fn hash(&self) -> u64 {
        self.key.hash
    }

    fn equals(&self, kept: &dyn HostKey) -> Result<bool> {
        let (ours, mut same) = (&self.key, false);
        if let Some(Self { key: theirs, .. }) = (kept as &dyn Any).downcast_ref()
            && let (Some(equal), Some(their_equal)) = (ours.equal, theirs.equal)
            && std::ptr::fn_addr_eq(equal, their_equal)
            && ours.context == theirs.context
        {
            // SAFETY: the host's callback, with its context and two live objects that were given with it.
            call_host_unchanged("equal", || unsafe { equal(ours.context, ours.object, theirs.object, &raw mut same) })?;
        }
        Ok(same)
    }

    fn try_clone(&self) -> Result<Box<dyn HostKey>> {
        let mut key = self.key;
        if let Some(clone) = key.clone {
            // SAFETY: the host's callback, with its context and a live object.
            call_host_unchanged("clone", || unsafe { clone(key.context, self.key.object, &raw mut key.object) })?;
        }
        Ok(Box::new(Self { key, is_copy: true }))
    }
}

impl Drop for HostObject {
    fn drop(&mut self) {
        if let Some(destroy) = self.key.destroy.filter(|_| self.is_copy) {
            // SAFETY: the host's callback, once for this copy.
            unsafe { destroy(self.key.context, self.key.object) };
        }
    }
}
