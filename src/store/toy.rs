//! The store of `docs/adding-a-store.md`. It keeps entries in the process's memory.

use std::collections::BTreeMap;
use std::io;

use super::address::Address;
use super::backend::{Backend, Opened};
use super::id::Id;
use super::options::StoreOptions;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::sys::sync::Mutex;

#[derive(Default)]
struct Toy(Mutex<BTreeMap<Id, Vec<u8>>>);

pub fn open(address: Address, _: &StoreOptions) -> Result<Opened> {
    address.check_rest("none")?;
    Ok(Opened { name: format!("toy://{}", address.host), backend: Ok(Box::new(Toy::default())) })
}

impl Backend for Toy {
    fn get(&self, id: Id, _: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(&id).cloned())
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, _: Deadline<'_>) -> io::Result<bool> {
        let mut entries = self.0.lock();
        let is_wanted = replace || !entries.contains_key(&id);
        entries.extend(is_wanted.then(|| (id, entry.into())));
        Ok(is_wanted)
    }

    fn remove(&self, id: Id, _: Deadline<'_>) -> io::Result<bool> {
        Ok(self.0.lock().remove(&id).is_some())
    }
}
