//! What a caller can choose for a store.

use std::time::Duration;

/// The settings of a store. Start from `StoreOptions::default()`.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// The store is never written, claimed or waited on.
    pub read_only: bool,
    /// New directories and files are open to the group, as they are anyway if the group can write the store's directory.
    pub shared: bool,
    /// A directory's budget in bytes. `None`: 10 GiB, or more if the directory was last given more.
    pub max_bytes: Option<u64>,
    /// A directory's budget in entries. `None`: 200,000, or more in the same way.
    pub max_entries: Option<u64>,
    /// How long to wait for a live builder elsewhere before building here; 10 minutes by default.
    pub peer_wait: Duration,
    /// Entries are signed with it, and those that are not are rejected. `None`: `$KILN_SECRET`, if that is set.
    pub secret: Option<Vec<u8>>,
    /// Whether new entries are compressed, where that pays. `None`: on a server or a host's store, not in a directory.
    pub compress: Option<bool>,
    /// False for the command, whose writes evict nothing and leave the remembered budget as it is.
    pub(crate) keeps_budget: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            read_only: false,
            shared: false,
            max_bytes: None,
            max_entries: None,
            peer_wait: Duration::from_secs(600),
            secret: None,
            compress: None,
            keeps_budget: true,
        }
    }
}
