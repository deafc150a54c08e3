//! What a caller can choose: for a cache, for its values and for one call.

use std::any::{Any, type_name};
use std::hash::BuildHasher;
use std::path::Path;
use std::ptr::from_ref;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::mode::Mode;
use super::owner::OwnerId;
use crate::dependencies::Guard;
use crate::error::{Error, Result};
use crate::intent::{Aim, Intent};
use crate::memory::Policy;
use crate::store::Payload;
use crate::workers::Executor;

/// As a budget: no limit.
pub const UNLIMITED: u64 = u64::MAX;

/// What a cache can hold: anything that threads can share.
pub trait Value: Send + Sync + 'static {}
impl<V: Send + Sync + 'static> Value for V {}

/// The settings of a cache. Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Tells this cache from others, in reports and in stores.
    pub name: String,
    /// Whatever a stored value depends on besides its key: the compiler's build, its flags, the target.
    pub compat: String,
    /// The most entries to keep in memory; 2048 by default. 0 keeps nothing.
    pub max_entries: u64,
    /// The most weight to keep in memory; no limit by default.
    pub max_bytes: u64,
    /// A value that was built in less time is not stored.
    pub min_store_time: Duration,
    /// Which entry makes way for a new one.
    pub policy: Policy,
    /// Whether the cache is used, and trusted.
    pub mode: Mode,
    /// If not 0, a publish or a put leaves its upload to the background, while at most so many bytes wait there.
    pub write_behind_bytes: u64,
    /// The most lookups that run in the background at once, and the most uploads; 8 by default.
    pub max_threads: usize,
    /// `None`: the cache starts threads of its own, once it has work for them.
    pub executor: Option<Executor>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: String::new(),
            compat: String::new(),
            max_entries: 2048,
            max_bytes: UNLIMITED,
            min_store_time: Duration::ZERO,
            policy: Policy::Lru,
            mode: Mode::On,
            write_behind_bytes: 0,
            max_threads: 8,
            executor: None,
        }
    }
}

/// What a cache may need to know about its values. No method is called under a lock, and each may use the cache.
pub trait ValueType<V>: Send + Sync {
    /// The value's share of `max_bytes`. For 0, its serialized size counts where that is known.
    fn weigh(&self, _value: &V) -> u64 {
        0
    }

    /// Whether `serialize` and `deserialize` are implemented, which a store needs.
    fn is_serializable(&self) -> bool {
        false
    }

    /// Appends the value to `out`. After a failure the value is cached, but not stored.
    fn serialize(&self, _value: &V, _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::invalid("the value type has no serialize"))
    }

    /// Makes a value from what `serialize` wrote. After a failure, other than a cancellation, the key is built again. The
    /// stored entry stays until that build replaces it.
    fn deserialize(&self, _payload: Payload) -> Result<V> {
        Err(Error::invalid("the value type has no deserialize"))
    }

    /// Compares two builds of one key in verify mode. After a failure the hit counts as unverified.
    fn equal(&self, _cached: &V, _fresh: &V) -> Result<bool> {
        Err(Error::invalid("the value type has no equal"))
    }

    /// Whether this value can be lost while it is in memory, as a temporary folder can. Each hit then takes a lock, and
    /// asks [`Self::has_perished`].
    fn can_perish(&self, _value: &V) -> bool {
        false
    }

    /// If so, the value leaves memory, and the lookup goes on to the stores.
    fn has_perished(&self, _value: &V) -> bool {
        false
    }
}

/// Values that the cache knows nothing about.
pub struct Opaque;

impl<V> ValueType<V> for Opaque {}

/// What a request's `load` says of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The lookup returns it.
    Use,
    /// It is for other callers. It stays, and the lookup tries the key's next entry, or builds one to stand beside it.
    NotMine,
    /// It does not work, for this reason. The cache never loads it again, and the next build replaces it.
    Broken(String),
}

type Judge<'a> = Box<dyn Fn(&dyn Any) -> Result<Verdict> + 'a>;

/// For [`Request::load`].
pub struct Load<'a>(Judge<'a>);

impl<'a> Load<'a> {
    /// `V` is the type of the cache's values.
    pub fn new<V: Value>(load: impl Fn(&V) -> Verdict + 'a) -> Self {
        Self::fallible(move |value| Ok(load(value)))
    }

    /// An error ends the lookup.
    pub(crate) fn fallible<V: Value>(load: impl Fn(&V) -> Result<Verdict> + 'a) -> Self {
        let mismatch =
            || Error::invalid(format!("the request's load takes a {}, unlike the cache's values", type_name::<V>()));
        Self(Box::new(move |value| load(value.downcast_ref().ok_or_else(mismatch)?)))
    }

    pub(super) fn judge(&self, value: &dyn Any) -> Result<Verdict> {
        (self.0)(value)
    }
}

/// The settings of one call. Start from `Request::default()`.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Ignore what is cached or in flight. The new value replaces it.
    pub refresh: bool,
    /// Neither read nor write a store.
    pub memory_only: bool,
    /// Fail with a timeout at once rather than wait for a build. A load from a store is still waited for.
    pub no_wait: bool,
    /// Build here even if another process is building.
    pub no_peer_wait: bool,
    /// The ticket belongs to no thread until one adopts it.
    pub detached: bool,
    /// One limit for all waiting on others in this call. A request to a server has its store's timeout instead.
    pub timeout: Option<Duration>,
    /// Polled while waiting for others or for a store. The call gives up once it returns true.
    pub cancelled: Option<&'a dyn Fn() -> bool>,
    /// Part of the key, in order. The entry lives in memory only, and goes when any of them does.
    pub owners: &'a [OwnerId],
    /// Folders that may lie elsewhere for another caller, such as a checkout. A dependency below one is kept relative to it.
    pub roots: &'a [&'a Path],
    /// Is shown each value that the call is about to return, unless the call has built it. It runs on the calling thread.
    pub load: Option<&'a Load<'a>>,
    /// Says whether a [guard](crate::Build::depends_on_guard) holds. Without it, none does.
    pub guard: Option<&'a Guard<'a>>,
    /// Check files, variables and programs when an entry is loaded, and not again on each hit in memory.
    pub check_on_load: bool,
}

impl Request<'_> {
    /// Whether an entry without dependencies is right for it as it is.
    #[inline]
    pub(super) fn may_hit_at_once(&self) -> bool {
        !self.refresh && self.load.is_none()
    }

    pub(super) fn intent(&self, aim: Aim) -> Intent {
        let Self { refresh, memory_only, no_wait, no_peer_wait, detached, timeout, .. } = *self;
        let (has_load, callbacks) = (self.load.is_some(), (self.load.map(from_ref), self.guard.map(from_ref)));
        let variant = FixedState::default().hash_one((self.roots, callbacks));
        Intent { aim, refresh, memory_only, no_wait, no_peer_wait, detached, timeout, has_load, variant }
    }
}
