//! Host keys: objects that only the host can compare.
//!
//! Its comparison may block or call back, so it cannot run under a lock. Instead, each distinct object in use is given a
//! number first, and the rest of the cache sees a key of bytes.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::anchor::Anchor;
use crate::error::Result;
use crate::sys::sync::Mutex;

/// A key that cannot be bytes. No method is called under a lock, and each may use the cache.
pub trait HostKey: Any + Send + Sync {
    /// The same for equal keys.
    fn hash(&self) -> u64;

    /// Asked only of keys with the same hash. `kept` came from `try_clone`, and may be of another type.
    fn equals(&self, kept: &dyn HostKey) -> Result<bool>;

    /// A copy for the cache to keep.
    fn try_clone(&self) -> Result<Box<dyn HostKey>>;
}

/// Keys are compared only with those that share this: a hash, and a number that keeps unrelated keys apart.
type Bucket = (u64, u64);

/// A comparison may itself add a colliding key, so a search that kept up with them all might never end. Past this many,
/// it risks a second entry for one key instead.
const MOST_NEWCOMERS: usize = 1024;

#[derive(Default)]
struct Table {
    /// By bucket and number.
    keys: BTreeMap<(Bucket, u64), Weak<Interned>>,
    last_number: u64,
}

#[derive(Clone, Default)]
pub struct Interner(Arc<Mutex<Table>>);

/// The one copy of a host key. No other key, now or later, has its number.
pub struct Interned {
    object: Box<dyn HostKey>,
    bucket: Bucket,
    pub number: u64,
    table: Arc<Mutex<Table>>,
}

impl Anchor for Interned {}

impl Interned {
    pub fn object(&self) -> &dyn HostKey {
        &*self.object
    }
}

impl Drop for Interned {
    fn drop(&mut self) {
        self.table.lock().keys.remove(&(self.bucket, self.number));
    }
}

impl Interner {
    /// The key in `realm` that equals `object`. If there is none and `may_add` is set, a clone becomes it.
    pub fn find(&self, object: &dyn HostKey, realm: u64, may_add: bool) -> Result<Option<Arc<Interned>>> {
        let bucket = (object.hash(), realm);
        // Numbers only grow, so a key that is added during a comparison is still ahead.
        let (mut compared_up_to, mut clone, mut last_at_start, mut newcomers) = (0, None, None, 0);
        loop {
            let mut table = self.0.lock();
            let last_at_start = *last_at_start.get_or_insert(table.last_number);
            let mut ahead = table.keys.range((bucket, compared_up_to + 1)..=(bucket, u64::MAX));
            if newcomers < MOST_NEWCOMERS
                && let Some(candidate) = ahead.find_map(|(_, key)| key.upgrade())
            {
                drop(table);
                if object.equals(candidate.object())? {
                    return Ok(Some(candidate));
                }
                compared_up_to = candidate.number;
                newcomers += usize::from(candidate.number > last_at_start);
            } else if let Some(object) = clone.take() {
                table.last_number += 1;
                let key = Arc::new(Interned { object, bucket, number: table.last_number, table: Arc::clone(&self.0) });
                table.keys.insert((bucket, key.number), Arc::downgrade(&key));
                return Ok(Some(key));
            } else if may_add {
                drop(table);
                clone = Some(object.try_clone()?);
            } else {
                return Ok(None);
            }
        }
    }
}
