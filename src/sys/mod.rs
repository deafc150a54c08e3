//! All that depends on the platform. The files here use POSIX alone, and reach the rest through `os`.

mod call;
pub mod clock;
pub mod compat;
pub mod descriptors;
#[cfg(not(target_vendor = "apple"))]
mod elf;
pub mod files;
#[cfg(not(loom))]
pub mod fork;
pub mod locks;
pub mod pages;
pub mod process;
#[cfg(test)]
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub mod schedule;
#[cfg(feature = "remote")]
pub mod socket;
#[cfg(not(loom))]
pub mod sync;
#[cfg(tsan)]
mod tsan;

#[cfg(all(target_os = "linux", not(feature = "posix")))]
mod linux;
#[cfg(all(target_os = "linux", not(feature = "posix")))]
use linux as os;
#[cfg(not(all(target_os = "linux", not(feature = "posix"))))]
mod posix;
#[cfg(not(all(target_os = "linux", not(feature = "posix"))))]
use posix as os;

#[cfg(loom)]
mod model;
#[cfg(loom)]
pub use model::{fork, sync};

/// Marks its branch as seldom taken.
#[cold]
#[inline]
pub fn cold() {}
