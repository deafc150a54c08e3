//! Everything that is specific to the operating system.

pub mod compat;
pub mod descriptors;
pub mod files;
#[cfg(not(loom))]
pub mod fork;
#[cfg(not(loom))]
mod futex;
pub mod locks;
pub mod pages;
pub mod process;
#[cfg(feature = "remote")]
pub mod socket;
#[cfg(not(loom))]
pub mod sync;
#[cfg(tsan)]
mod tsan;

#[cfg(loom)]
mod model;
#[cfg(loom)]
pub use model::{fork, sync};

/// Marks its branch as seldom taken.
#[cold]
#[inline(always)]
pub fn cold() {}

/// Makes a call of the C library, again if a signal interrupts it.
fn checked<T: Default + PartialOrd>(mut call: impl FnMut() -> T) -> std::io::Result<T> {
    loop {
        let result = call();
        if result >= T::default() {
            return Ok(result);
        }
        let error = std::io::Error::last_os_error();
        if error.kind() != std::io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
