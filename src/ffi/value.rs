//! The host's values.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::boundary::{self, Growable, HostContext, call, growable, is_null};
use super::bytes::{append, kiln_bytes, kiln_bytes_free};
use super::status::{KILN_OK, call_host, kiln_status};
use crate::{Error, Payload, Result, ValueType};

/// Where `serialize`, and the `get` of a host's store, write. Valid only during that call.
pub struct kiln_sink {
    buffer: Vec<u8>,
    /// A failed write spoils the entry, even if the host ignores it.
    state: Result<()>,
}

impl kiln_sink {
    pub(super) fn new(buffer: Vec<u8>) -> Self {
        Self { buffer, state: Ok(()) }
    }

    pub(super) fn write(&mut self, append: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<kiln_status> {
        append(&mut self.buffer).inspect_err(|error| self.state = Err(error.clone())).map(|()| KILN_OK)
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        self.state.map(|()| self.buffer)
    }
}

/// How a cache treats the host's values. It is copied by `kiln_cache_new`, and every callback is optional.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_value_type {
    pub struct_size: usize,
    /// Passed to every callback.
    pub context: *mut c_void,
    /// Called once for each value that was handed over, on the thread that lets go of it last.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void, value: *mut c_void)>,
    /// The value's share of `max_bytes`. If this is NULL or returns 0, the serialized size counts where it is known.
    pub weigh: Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void) -> u64>,
    /// Writes the value with `kiln_sink_write`. After a failure the value is cached, but not stored.
    pub serialize:
        Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void, sink: *mut kiln_sink) -> kiln_status>,
    /// Makes a value from `data`, which is borrowed and has passed its checksum. After a failure the key is built
    /// again, and the stored entry stays until that build replaces it. `KILN_CANCELLED` only ends the lookup.
    pub deserialize: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            data: *const c_void,
            size: usize,
            value: *mut *mut c_void,
        ) -> kiln_status,
    >,
    /// Compares two values in verify mode. Without it, nothing is verified.
    pub equal: Option<
        unsafe extern "C" fn(context: *mut c_void, a: *const c_void, b: *const c_void, same: *mut bool) -> kiln_status,
    >,
    /// Called once, after the last `destroy`.
    pub free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// For values that can stop working while they are in memory. It is asked on each hit there, which makes hits
    /// slower. After true, the value leaves memory and the lookup goes on to the stores.
    pub has_perished: Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void) -> bool>,
    /// Asked once for each value, after `weigh`. Hits on a value that cannot perish stay fast. NULL: with `has_perished`,
    /// every value can.
    pub can_perish: Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void) -> bool>,
}
growable!(
    kiln_value_type,
    least_size = 64,
    [context, destroy, weigh, serialize, deserialize, equal, free_context, has_perished, can_perish]
);

/// Owns the context of a `kiln_value_type`.
pub struct HostType {
    callbacks: kiln_value_type,
    is_bytes: bool,
    _context: HostContext,
}

// SAFETY: the header requires callbacks, and so their context and values, to work on any thread.
unsafe impl Send for HostType {}
// SAFETY: as above.
unsafe impl Sync for HostType {}

impl HostType {
    /// Takes over the context, as far as the struct can be read at all. NULL is the type of `kiln_bytes`.
    pub unsafe fn adopt(value_type: *const kiln_value_type) -> Arc<Self> {
        let is_bytes = value_type.is_null();
        // SAFETY: passed on from the caller.
        let callbacks = unsafe { kiln_value_type::read_unchecked(value_type) };
        Arc::new(Self {
            callbacks,
            is_bytes,
            _context: HostContext { pointer: callbacks.context, free: callbacks.free_context },
        })
    }

    /// Takes over a value.
    pub fn own(self: &Arc<Self>, pointer: *mut c_void) -> Result<HostValue> {
        if self.is_bytes && pointer.is_null() {
            return Err(Error::invalid("value is NULL, but a cache without a value_type holds kiln_bytes"));
        }
        Ok(HostValue { host_type: Arc::clone(self), pointer })
    }
}

impl ValueType<HostValue> for Arc<HostType> {
    fn weigh(&self, value: &HostValue) -> u64 {
        match (value.as_bytes(), self.callbacks.weigh) {
            (Some(bytes), _) => bytes.len() as u64,
            // SAFETY: the host's callback, with the host's context and a live value.
            (None, weigh) => weigh.map_or(0, |weigh| unsafe { weigh(self.callbacks.context, value.pointer) }),
        }
    }

    fn is_serializable(&self) -> bool {
        self.is_bytes || self.callbacks.serialize.is_some() && self.callbacks.deserialize.is_some()
    }

    fn serialize(&self, value: &HostValue, out: &mut Vec<u8>) -> Result<()> {
        let Some(serialize) = self.callbacks.serialize else {
            return append(out, value.as_bytes().unwrap_or_default());
        };
        let mut sink = kiln_sink::new(std::mem::take(out));
        // SAFETY: the host's callback, with the host's context and a live value.
        call_host("serialize", || unsafe { serialize(self.callbacks.context, value.pointer, &raw mut sink) })?;
        sink.finish().map(|written| *out = written)
    }

    fn deserialize(&self, payload: Payload) -> Result<HostValue> {
        let Some(deserialize) = self.callbacks.deserialize else { return self.own(kiln_bytes::new(payload).cast()) };
        let (data, mut value) = (payload.as_ptr().cast(), ptr::null_mut());
        // SAFETY: the host's callback, with the host's context and bytes that outlive the call.
        call_host("deserialize", || unsafe {
            deserialize(self.callbacks.context, data, payload.len(), &raw mut value)
        })?;
        self.own(value)
    }

    fn equal(&self, cached: &HostValue, fresh: &HostValue) -> Result<bool> {
        if self.is_bytes {
            return Ok(cached.as_bytes() == fresh.as_bytes());
        }
        let (equal, mut same) = (self.callbacks.equal.ok_or_else(|| is_null("kiln_value_type.equal"))?, false);
        // SAFETY: the host's callback, with the host's context and two live values.
        call_host("equal", || unsafe { equal(self.callbacks.context, cached.pointer, fresh.pointer, &raw mut same) })?;
        Ok(same)
    }

    fn can_perish(&self, value: &HostValue) -> bool {
        let kiln_value_type { context, has_perished, can_perish, .. } = self.callbacks;
        // SAFETY: the host's callback, with the host's context and a live value.
        has_perished.is_some() && can_perish.is_none_or(|can_perish| unsafe { can_perish(context, value.pointer) })
    }

    fn has_perished(&self, value: &HostValue) -> bool {
        let kiln_value_type { context, has_perished, .. } = self.callbacks;
        // SAFETY: the host's callback, with the host's context and a live value.
        has_perished.is_some_and(|has_perished| unsafe { has_perished(context, value.pointer) })
    }
}

/// One hand-over of a value.
pub struct HostValue {
    host_type: Arc<HostType>,
    pub pointer: *mut c_void,
}

// SAFETY: as for `HostType`.
unsafe impl Send for HostValue {}
// SAFETY: as for `HostType`.
unsafe impl Sync for HostValue {}

impl HostValue {
    /// Each cache has a `HostType` of its own.
    pub fn check_type(&self, expected: &Arc<HostType>) -> Result<()> {
        if Arc::ptr_eq(&self.host_type, expected) { Ok(()) } else { Err(Error::invalid("ref is from another cache")) }
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: in such a cache, every value is a live `kiln_bytes`.
        self.host_type.is_bytes.then(|| &*unsafe { &*self.pointer.cast::<kiln_bytes>() }.0)
    }
}

impl Drop for HostValue {
    fn drop(&mut self) {
        let callbacks = &self.host_type.callbacks;
        if self.host_type.is_bytes {
            // SAFETY: the cache owns the value, which is a `kiln_bytes`.
            unsafe { kiln_bytes_free(self.pointer.cast()) }
        } else if let Some(destroy) = callbacks.destroy {
            // SAFETY: the host's callback, once for this hand-over.
            unsafe { destroy(callbacks.context, self.pointer) };
        }
    }
}

/// Appends a copy of `data` to what is being serialized. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_sink_write(sink: *mut kiln_sink, data: *const c_void, size: usize) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract.
        let (sink, data) =
            unsafe { (sink.as_mut().ok_or_else(|| is_null("sink"))?, boundary::bytes(data, size, "data")) };
        sink.write(|buffer| append(buffer, data?))
    })
}
