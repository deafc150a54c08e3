//! `kiln_ref`: a `Ref` taken apart into plain words.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use super::boundary::{self, call, shield};
use super::status::{KILN_OK, kiln_status};
use super::value::HostValue;
use crate::memory::Slot;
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
    #[inline(always)]
    fn from(held: Ref<HostValue>) -> Self {
        let value = held.pointer;
        let (entry, slot) = held.into_parts();
        let slot = slot.map_or(0, |slot| ptr::from_ref(slot).expose_provenance());
        Self { value, opaque: [entry.as_ptr().expose_provenance(), slot] }
    }
}

impl kiln_ref {
    /// Takes back the hold that this stands for.
    #[inline(always)]
    unsafe fn into_ref(self) -> Option<Ref<HostValue>> {
        let entry = NonNull::new(ptr::with_exposed_provenance_mut(self.opaque[0]))?;
        // SAFETY: the words came from `into_parts`.
        Some(unsafe { Ref::from_parts(entry, self.slot()) })
    }

    #[inline(always)]
    unsafe fn slot(self) -> Option<&'static Slot> {
        // SAFETY: the word came from `into_parts`, and slots are never freed.
        unsafe { ptr::with_exposed_provenance::<Slot>(self.opaque[1]).as_ref() }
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

/// Gives up the ref and zeroes it, so that a second release does nothing. Destroys the value if it has left its cache
/// and this was its last ref. Does not block.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ref_release(r#ref: *mut kiln_ref) {
    // Apart, so that releasing a pin needs no stack frame.
    #[cold]
    #[inline(never)]
    extern "C" fn settle(slot: &Slot) {
        shield(|| slot.settle());
    }
    #[inline(never)]
    unsafe extern "C" fn drop_count(entry: usize) {
        // SAFETY: the caller gives up a ref without a slot.
        shield(|| drop(unsafe { kiln_ref { opaque: [entry, 0], ..NO_REF }.into_ref() }));
    }
    if r#ref.is_null() {
        return;
    }
    // SAFETY: the header's contract. The ref is zeroed before any host code can see it again.
    unsafe {
        let held = r#ref.replace(NO_REF);
        match held.slot() {
            Some(slot) if slot.vacate() => settle(slot),
            Some(_) => {}
            None => drop_count(held.opaque[0]),
        }
    }
}
