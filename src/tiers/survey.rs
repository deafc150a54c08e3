//! What the stores hold that is like a key which they lack, for explaining a miss.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::stack::Stores;
use crate::deadline::Deadline;
use crate::key::Key;
use crate::store::{Id, Listed, Scope, Store, format, hinted};
use crate::sys::sync::Mutex;

/// How far a survey goes.
const LISTED_FROM_A_STORE: usize = 1024;
const PAGES_FROM_A_SERVER: usize = 16;
const KEYS_FROM_A_STORE: usize = 64;
const LONGEST_STORED_KEY: usize = 64 << 10;

/// A built key that a store has.
pub struct Known {
    pub compat: String,
    pub key: Vec<u8>,
}

type Sample = Arc<[Known]>;

/// Keeps its sample, until another store is attached.
#[derive(Default)]
pub struct Survey(Mutex<Option<(Stores, Sample)>>);

impl Survey {
    /// The latest keys of one function, under any compat.
    pub fn of_subject(scope: &Scope, stores: &Stores, subject: &[u8], deadline: Deadline<'_>) -> Vec<Known> {
        let of_store = |store: &Store| {
            let hinted = hinted(store, &scope.name, subject, deadline);
            hinted.into_iter().filter_map(|id| read(scope, store, id, deadline)).collect::<Vec<_>>()
        };
        let known = stores.iter().flat_map(|tier| of_store(&tier.store));
        known.filter(|known| Key::built(&known.key).subject() == Some(subject)).collect()
    }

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

    /// The keys of the entries that were used last, among the first that the stores list.
    pub fn sample(&self, scope: &Scope, stores: &Stores, deadline: Deadline<'_>) -> Sample {
        if let Some((of, sample)) = &*self.0.lock()
            && Arc::ptr_eq(of, stores)
        {
            return Arc::clone(sample);
        }
        let mut keys = Vec::new();
        for store in stores.iter().map(|tier| &tier.store) {
            let mut listed = list(store, None, LISTED_FROM_A_STORE, deadline);
            listed.retain(|entry| entry.id.scope == scope.id);
            listed.sort_unstable_by_key(|entry| Reverse(entry.used));
            keys.extend(
                listed.iter().take(KEYS_FROM_A_STORE).filter_map(|entry| read(scope, store, entry.id, deadline)),
            );
        }
        let sample = Sample::from(keys);
        let replaced = deadline.check().is_ok().then(|| self.0.lock().replace((stores.clone(), Arc::clone(&sample))));
        drop(replaced);
        sample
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

fn read(scope: &Scope, store: &Store, id: Id, deadline: Deadline<'_>) -> Option<Known> {
    let start = header_bytes(store, id, deadline)?;
    let header = format::parse_header(&start).ok()?;
    (header.name == scope.name && header.key.kind.has_fields())
        .then(|| Known { compat: header.compat.into(), key: header.key.bytes.to_vec() })
}

fn header_bytes(store: &Store, id: Id, deadline: Deadline<'_>) -> Option<Vec<u8>> {
    store.header_bytes(id, LONGEST_STORED_KEY, deadline).ok().flatten()
}
