//! The back end of systems other than Linux, by POSIX.1-2024. The feature `posix` selects it on Linux too.

pub mod fence;
pub mod files;
pub mod futex;
pub mod images;
pub mod pages;
pub mod process;
#[cfg(feature = "remote")]
pub mod socket;
