//! Tensors in keys, and fingerprints of them.

use std::ffi::{c_char, c_void};

use super::boundary::{self, shield};
use super::key::{kiln_key, step};
use super::status::{KILN_OK, kiln_status};
use crate::{Error, Fingerprint, Result, Tensor, TensorState};

/// Has the layout of DLPack's `DLTensor`, so a pointer to one may be cast. It never changes. Only the calls with
/// `content` in their names read the data.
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

/// Where a tensor lies, and how often it was written. `kiln_tensor_state_add_content` adds the writes that were not
/// counted. Its layout never changes.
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
/// DLPack's CPU, and the pinned host memory of CUDA and of ROCm.
const READABLE_DEVICES: [i32; 3] = [1, 3, 11];

impl kiln_tensor {
    #[inline]
    pub(super) unsafe fn borrow(&self) -> Option<Tensor<'_>> {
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
    pub(super) fn flaw(&self) -> Error {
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

    /// The elements of a tensor in host memory must be readable.
    unsafe fn with_content(&self) -> Result<TensorState<'_>> {
        // SAFETY: passed on from the caller.
        let (state, data) = (unsafe { self.checked() }?, self.tensor.data.cast::<u8>());
        let is_readable = READABLE_DEVICES.contains(&self.tensor.device_type) && !data.is_null();
        if !is_readable && !state.tensor.shape.contains(&0) {
            return Ok(TensorState { version: TensorState::NO_VERSION, ..state });
        }
        // SAFETY: only the tensor's own bytes are asked for.
        state.with_content_from(|at, size| Some(unsafe { std::slice::from_raw_parts(data.wrapping_offset(at), size) }))
    }
}

/// Makes the state's version change with any write, by mixing a checksum of the content into it. Call it on a fresh state
/// before each use in a key or a fingerprint.
///
/// If `checksum` is NULL, it reads the elements of a tensor in host memory, and no byte between or around them. For
/// another device, or elements that do not fill whole bytes, pass a checksum of your own: without one, as after an error,
/// the version becomes `KILN_NO_VERSION`. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_tensor_state_add_content(
    state: *mut kiln_tensor_state,
    checksum: *const u64,
) -> kiln_status {
    // SAFETY: the header's contract.
    boundary::call(|| unsafe {
        let given = boundary::borrow(state, "state")?;
        let version = match checksum.as_ref() {
            Some(&checksum) => given.checked().map(|state| state.with_checksum(checksum).version),
            None => given.with_content().map(|state| state.version),
        };
        (*state).version = *version.as_ref().unwrap_or(&TensorState::NO_VERSION);
        version.map(|_| KILN_OK)
    })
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

/// As `kiln_fingerprint_matches` on copies of the states that went through `kiln_tensor_state_add_content` without a
/// checksum. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_fingerprint_matches_content(
    fingerprint: *const kiln_fingerprint,
    states: *const kiln_tensor_state,
    count: usize,
) -> bool {
    // SAFETY: the header's contract.
    let matches = || unsafe {
        let states = boundary::slice(states, count, "states").ok()?;
        Some(fingerprint.as_ref()?.0.matches(states.iter().map(|state| state.with_content().ok())))
    };
    shield(matches) == Some(Some(true))
}
