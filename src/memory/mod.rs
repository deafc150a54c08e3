//! The entries in memory: found without a lock, kept within a budget.
//!
//! A [`Reader`] serves hits on any thread. The one [`Memory`] that it belongs to does everything else, under a lock
//! that its user provides. `pins` says how entries stay alive, `table` how they are found, and `usage` how use is
//! recorded.

mod entry;
mod groups;
mod pins;
mod policy;
mod queue;
mod reader;
mod residents;
mod segments;
mod table;
mod usage;

pub use entry::{Facts, Ref, Room};
pub use pins::Thread;
#[cfg(not(loom))] // For `ffi`.
pub use pins::{HazardPointer, Pin};
pub use policy::{Budget, Policy};
pub use reader::Reader;
pub use residents::{Departure, Memory};
pub use table::Attempt;
