//! Builds in flight: one leader a key, and a queue of waiters who get its value or, in turn, its job.
//!
//! ```text
//!            give_up, with a waiter queued
//!     Led  <------------------------------->  Offered(first waiter)
//!      |         that waiter wakes                  |
//!      +--> Done(value)  <------- finish -----------+
//!      +--> Failed(message)     second failure, or nobody left to offer it to
//! ```

mod cycles;
mod queue;
mod stage;
mod table;

pub use queue::{Flight, Outcome, Refresh, Waiter};
pub use stage::Stage;
pub use table::{Flights, Standing};
