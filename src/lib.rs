//! The cache that ML frameworks put in front of their compilers.
//!
//! However many threads ask for a key at once, one builds the value and the rest wait for it. A hit takes no lock and
//! allocates nothing.
//!
//! ```
//! use kilncache::{Cache, Options, Request};
//!
//! let cache = Cache::new(Options::default());
//! let kernel = cache.get_or_create("add f32[8]", &Request::default(), || Ok::<_, kilncache::Error>("machine code"))?;
//! assert_eq!(*kernel, "machine code");
//! # Ok::<(), kilncache::Error>(())
//! ```
//!
//! The C ABI in `include/kilncache.h` is a thin layer over this API.

#![deny(unsafe_code)]
#![cfg_attr(loom, allow(dead_code, unused_imports))] // Without `ffi`.

// Each module imports only from those below it, which `make lint` checks.
#[allow(unsafe_code)]
#[cfg(not(loom))]
mod ffi;

mod trie;

mod directory;

mod cache;

mod tiers;

#[allow(unsafe_code)]
mod memory;

mod flight;

mod store;

mod dependencies;

mod key;

mod workers;

pub mod log;

pub mod settings;

mod intent;

mod deadline;

mod counter;

mod metrics;

#[allow(unsafe_code)]
mod sys;

mod error;

mod text;

pub use cache::{
    Acquired, Cache, Event, EventHandler, Format, Job, Load, Mode, Options, Owner, OwnerId, Reason, Request, Resident,
    Stats, Ticket, UNLIMITED, Value, ValueType, Verdict,
};
pub use dependencies::Build;
pub use directory::{Directory, DirectoryType};
pub use error::{Error, ErrorKind, Result};
pub use key::{Field, Fingerprint, HostKey, Key, KeyBuilder, KeyKind, MAX_KEY_SIZE, Scalar, Tensor, TensorState};
pub use memory::{Policy, Ref};
pub use store::{HostStore, Payload, Store, StoreOptions};
#[doc(hidden)] // For tests and fuzzers.
pub use store::{compression, format};
pub use sys::compat;
pub use tiers::StoreStats;
pub use trie::{Cursor, Trie, TrieOptions, TrieStats};
pub use workers::{Executor, Task};

/// For the `kilncache` command, tests and fuzzers. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::dependencies::{Dependency, parse_depfile};
    pub use crate::key::differences;
    pub use crate::key::records::iter as records;
    pub use crate::metrics::{Kind, Metrics};
    pub use crate::store::{Admin, Check, Contents, Id, Listed, MOST_VARIANTS, Manifest, Stored, Verdict};
    pub use crate::sys::process::signal_process;
    pub use crate::text::{Escaped, printable, shorten};
}
