//! `kiln_ref`: a `Ref` taken apart into plain words.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use super::boundary::{self, call};
use super::status::{KILN_OK, kiln_status};
use super::value::HostValue;
use crate::memory::HazardPointer;
use crate::{Error, Ref, Result};

/// Keeps a value alive through eviction, clear and `kiln_cache_free`, until `kiln_ref_release`.
///
/// It may be moved with memcpy, held for any time, and released on any thread. As an output it is zeroed on every
/// outcome but `KILN_OK`. Its layout never changes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_ref {
    pub value: *mut c_void,
    pub opaque: [usize; 2],
}

pub(super) const NO_REF: kiln_ref = kiln_ref { value: ptr::null_mut(), opaque: [0; 2] };

impl From<Ref<HostValue>> for kiln_ref {
    #[inline]
    fn from(held: Ref<HostValue>) -> Self {
        let value = held.pointer;
        let (entry, slot) = held.into_parts();
        let slot = slot.map_or(0, |slot| ptr::from_ref(slot).expose_provenance());
        Self { value, opaque: [entry.as_ptr().expose_provenance(), slot] }
    }
}

impl kiln_ref {
    /// Takes back the hold that this stands for.
    #[inline]
    pub(super) unsafe fn into_ref(self) -> Option<Ref<HostValue>> {
        let entry = NonNull::new(ptr::with_exposed_provenance_mut(self.opaque[0]))?;
        // SAFETY: the words came from `into_parts`.
        Some(unsafe { Ref::from_parts(entry, self.slot()) })
    }

    #[inline]
    pub(super) unsafe fn slot(self) -> Option<&'static HazardPointer> {
        // SAFETY: the word came from `into_parts`, and slots are never freed.
        unsafe { ptr::with_exposed_provenance::<HazardPointer>(self.opaque[1]).as_ref() }
    }
}

/// The caller's ref, without taking its hold.
pub(super) unsafe fn borrow_ref(held: *const kiln_ref) -> Result<ManuallyDrop<Ref<HostValue>>> {
    // SAFETY: the caller passes NULL or a ref, and the copy is not released.
    let held = unsafe { boundary::borrow(held, "ref")?.into_ref() };
    held.map(ManuallyDrop::new).ok_or_else(|| Error::invalid("ref is empty: it was released, or never filled"))
}

/// Fills `*out` with another ref to the same value, which the caller owns. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ref_clone(r#ref: *const kiln_ref, out: *mut kiln_ref) -> kiln_status {
    call(|| {
        if ptr::eq(r#ref, out) && !out.is_null() {
            return Err(Error::invalid("out is the same pointer as ref"));
        }
        // SAFETY: the header's contract.
        let (out, held) = unsafe { (boundary::output(out, "out", NO_REF)?, borrow_ref(r#ref)?) };
        *out = Ref::clone(&held).into();
        Ok(KILN_OK)
    })
}
