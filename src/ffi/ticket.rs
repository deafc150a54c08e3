//! Ending a build.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::time::Duration;

use super::boundary::{self, call, is_null, shield};
use super::refs::{NO_REF, kiln_ref};
use super::status::{KILN_MISS, KILN_OK, kiln_status};
use super::value::{HostType, HostValue};
use crate::{Acquired, Ticket};

/// The duty to build one key. It may be ended on any thread.
pub struct kiln_ticket {
    pub(super) ticket: Ticket<HostValue>,
    host_type: Arc<HostType>,
}

/// Fills the outputs of an acquire, and returns its status.
pub(super) fn hand_out(
    acquired: Acquired<HostValue>,
    host_type: &Arc<HostType>,
    out: &mut kiln_ref,
    duty: &mut *mut kiln_ticket,
) -> kiln_status {
    match acquired {
        Acquired::Hit(hit) => {
            *out = hit.into();
            KILN_OK
        }
        Acquired::Miss(ticket) => {
            *duty = Box::into_raw(Box::new(kiln_ticket { ticket, host_type: Arc::clone(host_type) }));
            KILN_MISS
        }
    }
}

/// Makes the calling thread the builder, in place of the one that acquired the ticket or last adopted it. This matters
/// to cycle detection, and to dependencies. Borrows the ticket, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_adopt(ticket: *mut kiln_ticket) {
    // SAFETY: the header's contract.
    shield(|| unsafe { ticket.as_ref() }.map(|handle| handle.ticket.adopt()));
}

/// Overrides the build time, which is otherwise the ticket's age when it is published. Borrows the ticket, and does not
/// block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_set_cost(ticket: *mut kiln_ticket, nanoseconds: u64) {
    // SAFETY: the header's contract.
    shield(|| unsafe { ticket.as_ref() }.map(|handle| handle.ticket.set_cost(Duration::from_nanos(nanoseconds))));
}

/// Takes the ticket and `value`. Caches the value and wakes the waiters, then blocks while it writes the stores.
///
/// `*out`, unless NULL, becomes a ref that the caller owns: to `value`, or to that of a put that completed the build.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_publish(
    ticket: *mut kiln_ticket,
    value: *mut c_void,
    out: *mut kiln_ref,
) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract.
        let (out, handle) = unsafe { (boundary::optional_output(out, NO_REF), boundary::take(ticket)) };
        let kiln_ticket { ticket, host_type } = *handle.ok_or_else(|| is_null("ticket"))?;
        let cached = ticket.publish(host_type.own(value)?);
        if let Some(out) = out {
            *out = cached.into();
        }
        Ok(KILN_OK)
    })
}

/// Takes the ticket of a build that failed, and copies `message`, which may be NULL. One waiter gets a new ticket. If
/// that build fails too, those still waiting get `KILN_BUILD_FAILED` and its message. A failure is never cached. Blocks
/// only to release a claim in a store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_fail(ticket: *mut kiln_ticket, message: *const c_char) {
    shield(|| {
        // SAFETY: the header's contract.
        let (handle, message) = unsafe { (boundary::take(ticket), boundary::lossy_text(message)) };
        handle.map(|handle| handle.ticket.fail(&message))
    });
}

/// Takes the ticket of a build that ends without a verdict. One waiter gets a new ticket, and the rest keep waiting.
/// Blocks only to release a claim in a store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ticket_abandon(ticket: *mut kiln_ticket) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(ticket) }));
}
