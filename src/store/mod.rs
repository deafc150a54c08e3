//! Stores: where entries outlive a process.
//!
//! A backend moves bytes. [`Store`] adds what all kinds share: checking entries, and warning of trouble.

#[cfg_attr(not(feature = "remote"), allow(dead_code))]
mod address;
mod admin;
mod backend;
mod claim;
pub mod compression;
mod contents;
mod dir;
mod doctor;
mod environment;
pub mod format;
mod handle;
mod hint;
mod host;
mod id;
mod location;
mod manifest;
#[cfg(feature = "remote")]
mod net;
#[cfg(feature = "s3")]
mod object;
mod options;
#[cfg(feature = "redis")]
mod redis;
mod schemes;
mod secret;
#[cfg(test)]
mod toy;

pub use admin::Admin;
pub use backend::{Attempt, Backend, Listed, Waiters};
pub use claim::Claim;
pub use contents::{Contents, Payload, Stored};
pub use doctor::{Check, Verdict};
pub use environment::stores_from_environment;
pub use handle::{Found, Head, Store, Trouble};
pub(crate) use hint::{hinted, leave_hint};
pub use host::HostStore;
pub use id::{Id, Scope};
pub use manifest::{MOST_VARIANTS, Manifest};
#[cfg(all(test, feature = "s3"))]
pub use object::simulated;
pub use options::StoreOptions;
