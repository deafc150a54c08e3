//! What only Linux has.

pub mod fence;
pub mod files;
pub mod futex;
pub mod images;
pub mod pages;
pub mod process;
#[cfg(feature = "remote")]
pub mod socket;
