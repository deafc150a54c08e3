//! What the stores hold that is like a key which they lack, for explaining a miss.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::stack::Stores;
use crate::deadline::Deadline;
use crate::key::Key;
use crate::store::{Id, Listed, Scope, Store, format};
use crate::sys::sync::Mutex;

/// How far a survey goes.
const LISTED_FROM_A_STORE: usize = 4096;
const PAGES_FROM_A_SERVER: usize = 16;
const KEYS_FROM_A_STORE: usize = 64;
const LONGEST_STORED_KEY: usize = 64 << 10;

type Keys = Arc<[Vec<u8>]>;

/// Keeps the keys that it has read, until another store is attached.
#[derive(Default)]
pub struct Survey(Mutex<Option<(Stores, Keys)>>);

impl Survey {
    /// The compat under which a store has this key, if that is not the cache's own.
    pub fn other_compat(scope: &Scope, stores: &Stores, key: Key<'_>, deadline: Deadline<'_>) -> Option<String> {
        let id = scope.id_of(key);
        stores.iter().find_map(|tier| {
            let variants = list(&tier.store, Some(id.key), KEYS_FROM_A_STORE, deadline);
            let latest = variants.iter().filter(|other| other.id != id).max_by_key(|other| other.used)?;
            let start = header_bytes(&tier.store, latest.id, deadline)?;
            Some(format::parse_header(&start).map_or("(unread)", |header| header.compat).into())
        })
    }

    /// The built keys of the entries that were used last.
    pub fn keys(&self, scope: &Scope, stores: Stores, deadline: Deadline<'_>) -> Keys {
        if let Some((of, keys)) = &*self.0.lock()
            && Arc::ptr_eq(of, &stores)
        {
            return Arc::clone(keys);
        }
        let mut keys = Vec::new();
        for store in stores.iter().map(|tier| &tier.store) {
            let mut listed = list(store, None, LISTED_FROM_A_STORE, deadline);
            listed.retain(|entry| entry.id.scope == scope.id);
            listed.sort_unstable_by_key(|entry| Reverse(entry.used));
            keys.extend(listed.iter().take(KEYS_FROM_A_STORE).filter_map(|entry| {
                let start = header_bytes(store, entry.id, deadline)?;
                let key = format::parse_header(&start).ok()?.key;
                key.kind.has_fields().then(|| key.bytes.to_vec())
            }));
        }
        let keys = Keys::from(keys);
        let replaced = deadline.check().is_ok().then(|| self.0.lock().replace((stores, Arc::clone(&keys))));
        drop(replaced);
        keys
    }
}

/// A sample, which is not worth a walk through all that others keep on a server.
fn list(store: &Store, key: Option<u128>, most: usize, deadline: Deadline<'_>) -> Vec<Listed> {
    let (mut entries, mut pages_left) = (Vec::new(), if store.is_remote() { PAGES_FROM_A_SERVER } else { usize::MAX });
    let mut add = |page| {
        entries.extend::<Vec<_>>(page);
        pages_left -= 1;
        if entries.len() < most && pages_left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    _ = store.backend().and_then(|backend| backend.list(key, &mut add, deadline));
    entries
}

fn header_bytes(store: &Store, id: Id, deadline: Deadline<'_>) -> Option<Vec<u8>> {
    store.header_bytes(id, LONGEST_STORED_KEY, deadline).ok().flatten()
}
