//! The heavy half of an asymmetric fence.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

/// The dear half, about a microsecond: it interrupts every running thread of the process.
pub fn heavy_fence() {
    fence(SeqCst);
    if membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0 {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    }
}

/// False on old kernels and in some sandboxes. There, `light_fence` must be followed by a real one.
pub fn has_heavy_fence() -> bool {
    let commands = membarrier(libc::MEMBARRIER_CMD_QUERY);
    commands > 0 && commands & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
}

fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}
