//! What the stores on servers share: connections, timeouts, retries and a breaker.

mod breaker;
mod dial;
mod failure;
#[cfg(feature = "s3")]
pub mod http;
mod policy;
pub mod pool;
#[cfg(feature = "s3")]
mod proxy;
mod stream;
mod timer;

pub use breaker::Access;
pub use dial::{Dialer, Node, Tls};
pub use failure::{Failure, answered, is_hang_up};
pub use policy::Policy;
pub use stream::Stream;
pub use timer::Timer;

use crate::sys::process;

/// What a lease holds once its holder has released it with `Waiters::AllBuild`. Other releases read it too.
pub const NOTHING_STORED: &str = "futile";

/// Tells one holder of a lease from all others.
pub fn new_token() -> String {
    format!("{:016x}{:016x}", process::random(), process::random())
}
