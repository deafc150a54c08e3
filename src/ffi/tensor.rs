//! Tensors in keys, and fingerprints of them.

use std::ffi::{c_char, c_void};

use super::boundary::{self, shield};
use super::key::{kiln_key, step};
use super::status::kiln_status;
use crate::{Error, Fingerprint, Result, Tensor, TensorState};

/// Has the layout of DLPack's `DLTensor`, so a pointer to one may be cast. It never changes. The data is never read.
#[repr(C)]
pub struct kiln_tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    /// At most 1,024.
    pub ndim: i32,
    pub dtype_code: u8,
    pub dtype_bits: u8,
    pub dtype_lanes: u16,
    pub shape: *const i64,
    /// In elements. NULL: compact and row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// What changes, as a rule, when a tensor's content does. Its layout never changes.
#[repr(C)]
pub struct kiln_tensor_state {
    pub tensor: kiln_tensor,
    /// A count of the tensor's writes. With `KILN_NO_VERSION` it never counts as unchanged.
    pub version: u64,
    /// Must differ between allocations, also when one has the address of another that was freed.
    pub storage: u64,
    /// Whatever else the result depends on, such as `requires_grad` or a lazy conjugate.
    pub flags: u64,
}

const MOST_DIMENSIONS: usize = 1024;

impl kiln_tensor {
    #[inline]
    unsafe fn borrow(&self) -> Option<Tensor<'_>> {
        let rank = self.ndim as u32 as usize;
        // SAFETY: the caller passes NULL or `ndim` elements.
        let axes = |start: *const i64| (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, rank) });
        (rank <= MOST_DIMENSIONS).then_some(())?;
        Some(Tensor {
            dtype: (self.dtype_code, self.dtype_bits, self.dtype_lanes),
            device: (self.device_type, self.device_id),
            shape: axes(self.shape).or((rank == 0).then_some(&[]))?,
            strides: axes(self.strides),
        })
    }

    #[cold]
    fn flaw(&self) -> Error {
        Error::invalid(match self.ndim {
            ndim if ndim as u32 as usize > MOST_DIMENSIONS => format!("kiln_tensor.ndim is {ndim}, not from 0 to 1024"),
            ndim => format!("kiln_tensor.shape is NULL, but ndim is {ndim}"),
        })
    }
}

impl kiln_tensor_state {
    #[inline]
    unsafe fn borrow(&self) -> Option<TensorState<'_>> {
        let Self { ref tensor, version, storage, flags } = *self;
        let (address, offset) = (tensor.data.addr() as u64, tensor.byte_offset);
        // SAFETY: passed on from the caller.
        Some(TensorState { tensor: unsafe { tensor.borrow() }?, address, offset, version, storage, flags })
    }

    unsafe fn checked(&self) -> Result<TensorState<'_>> {
        // SAFETY: passed on from the caller.
        unsafe { self.borrow() }.ok_or_else(|| self.tensor.flaw())
    }
}

/// Adds what a compiler sees of a tensor: a map of its dtype, device, shape and strides. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_tensor_signature(
    key: *mut kiln_key,
    name: *const c_char,
    tensor: *const kiln_tensor,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        step(key, name, |key, name| {
            let tensor = boundary::borrow(tensor, "tensor")?;
            key.add_tensor_signature(name, &tensor.borrow().ok_or_else(|| tensor.flaw())?)
        })
    }
}

/// Adds a list of the signatures of `count` tensors. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_tensor_signatures(
    key: *mut kiln_key,
    name: *const c_char,
    tensors: *const kiln_tensor,
    count: usize,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        step(key, name, |key, name| {
            let tensors = boundary::slice(tensors, count, "tensors")?.iter();
            key.add_tensor_signatures(name, tensors.map(|tensor| tensor.borrow().ok_or_else(|| tensor.flaw())))
        })
    }
}

/// Adds a tensor's signature, address, offset, version, storage and flags. The key's kind becomes `KILN_KEY_STATE`, or
/// without a version `KILN_KEY_UNCACHEABLE`. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_tensor_state(
    key: *mut kiln_key,
    name: *const c_char,
    state: *const kiln_tensor_state,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add_tensor_state(name, &boundary::borrow(state, "state")?.checked()?)) }
}

/// The states of a list of tensors at one moment. It never changes, so any threads may use it at once.
pub struct kiln_fingerprint(Fingerprint);

/// Takes a fingerprint, which the caller owns. Borrows the states, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_fingerprint_new(
    states: *const kiln_tensor_state,
    count: usize,
    out: *mut *mut kiln_fingerprint,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        boundary::call_for_handle(out, || {
            let states = boundary::slice(states, count, "states")?.iter().map(|state| state.checked());
            Fingerprint::new(states.collect::<Result<Vec<_>>>()?).map(kiln_fingerprint)
        })
    }
}

/// Frees a fingerprint. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_fingerprint_free(fingerprint: *mut kiln_fingerprint) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(fingerprint) }));
}

/// Whether it is of no tensors, or NULL. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_fingerprint_is_empty(fingerprint: *const kiln_fingerprint) -> bool {
    // SAFETY: the header's contract.
    unsafe { fingerprint.as_ref() }.is_none_or(|fingerprint| fingerprint.0.is_empty())
}

/// Whether these are the same tensors, in the same order, and all unchanged. A bad argument matches nothing. Borrows its
/// arguments, and neither allocates nor blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_fingerprint_matches(
    fingerprint: *const kiln_fingerprint,
    states: *const kiln_tensor_state,
    count: usize,
) -> bool {
    // SAFETY: the header's contract.
    let matches = || unsafe {
        let states = boundary::slice(states, count, "states").ok()?;
        Some(fingerprint.as_ref()?.0.matches(states.iter().map(|state| state.borrow())))
    };
    shield(matches) == Some(Some(true))
}
