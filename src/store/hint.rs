//! Hints: where a function's latest entries are, so that a miss is explained without a search of the store.
//!
//! An entry's name is a hash, which says nothing of its function. So each write of an entry also overwrites one of its
//! function's few hints with that name. A hint that is lost, stale or forged costs only an explanation.

use super::handle::Store;
use super::id::{Id, Scope};
use crate::deadline::Deadline;
use crate::key::Key;

const HINTS_OF_A_FUNCTION: u64 = 8;

/// Whatever the compat, so that a changed one can be named.
fn hint_name(cache: &str, subject: &[u8], number: u64) -> Id {
    Id { scope: number % HINTS_OF_A_FUNCTION, ..Scope::new(cache, "").id_of(Key::from(subject)) }
}

/// After a write of the entry or the manifest under `id`.
pub fn leave_hint(store: &Store, cache: &str, key: Key<'_>, id: Id, deadline: Deadline<'_>) {
    if let (Some(subject), Ok(backend)) = (key.subject(), store.backend()) {
        _ = backend.put_hint(hint_name(cache, subject, id.key as u64), id, deadline);
    }
}

pub fn hinted(store: &Store, cache: &str, subject: &[u8], deadline: Deadline<'_>) -> Vec<Id> {
    let read = |number| store.backend()?.get_hint(hint_name(cache, subject, number), deadline);
    (0..HINTS_OF_A_FUNCTION).map_while(|number| read(number).ok()).flatten().collect()
}
