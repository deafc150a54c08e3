//! Entries that are sound, but of no use to this cache.

use lru::LruCache;

use crate::key::NumberHasher;
use crate::store::Id;
use crate::sys::sync::Mutex;

type Versions = LruCache<(Id, u64), (), NumberHasher>;

/// The stored versions that this cache does not load. It keeps those that it met last.
#[derive(Default)]
pub struct Rejected(Mutex<Option<Versions>>);

impl Rejected {
    const MOST: usize = 1 << 16;

    pub fn contains(&self, id: Id, version: u64) -> bool {
        self.0.lock().as_mut().is_some_and(|versions| versions.get(&(id, version)).is_some())
    }

    /// Says whether it is new.
    pub fn insert(&self, id: Id, version: u64) -> bool {
        let mut versions = self.0.lock();
        let versions = versions.get_or_insert_with(|| LruCache::unbounded_with_hasher(NumberHasher::default()));
        let is_new = versions.put((id, version), ()).is_none();
        if versions.len() > Self::MOST {
            versions.pop_lru();
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rejected_versions_that_were_met_last_are_remembered() {
        let (rejected, id) = (Rejected::default(), Id { key: 1, scope: 2 });
        for version in 0..=Rejected::MOST as u64 {
            assert!(rejected.insert(id, version) && rejected.contains(id, 0));
        }
        assert!(!rejected.contains(id, 1) && rejected.contains(id, 2));
    }
}
