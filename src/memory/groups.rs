//! The entries of each owner, so that they can go together, and be kept within a cap of their own.

use std::collections::{BTreeSet, HashMap};

use crate::key::NumberHasher;

type Map<K, V> = HashMap<K, V, NumberHasher>;

struct Group {
    cap: u64,
    /// By index: the last use that `order` knows of.
    members: Map<u32, u64>,
    /// Kept only under a cap. Like the eviction queue, it is brought up to date when it is needed.
    order: BTreeSet<(u64, u32)>,
}

#[derive(Default)]
pub struct Groups(Map<u32, Group>);

impl Groups {
    /// False if the id is taken.
    pub fn open(&mut self, owner: u32, cap: u64) -> bool {
        let is_free = !self.is_open(owner);
        self.0.entry(owner).or_insert(Group { cap, members: Map::default(), order: BTreeSet::new() });
        is_free
    }

    pub fn close(&mut self, owner: u32) {
        self.0.remove(&owner);
    }

    pub fn is_open(&self, owner: u32) -> bool {
        self.0.contains_key(&owner)
    }

    pub fn members(&self, owner: u32) -> impl Iterator<Item = u32> {
        self.0.get(&owner).into_iter().flat_map(|group| group.members.keys().copied())
    }

    pub fn join(&mut self, owner: u32, index: u32, last_use: u64) {
        self.leave(owner, index);
        if let Some(group) = self.0.get_mut(&owner) {
            group.members.insert(index, last_use);
            group.order.extend((group.cap != u64::MAX).then_some((last_use, index)));
        }
    }

    pub fn leave(&mut self, owner: u32, index: u32) {
        if let Some(group) = self.0.get_mut(&owner)
            && let Some(known) = group.members.remove(&index)
        {
            group.order.remove(&(known, index));
            // A table never shrinks by itself, and listing one takes as long as it is large.
            if group.members.capacity() > 8 * group.members.len().max(4) {
                group.members.shrink_to_fit();
            }
        }
    }

    /// The member that must go before another joins, if the group is full.
    pub fn victim(&mut self, owner: u32, last_use: impl Fn(u32, u64) -> u64) -> Option<u32> {
        let mut updates_left = self.0.get(&owner).filter(|group| group.order.len() as u64 >= group.cap)?.order.len();
        loop {
            let &(known, index) = self.0.get(&owner)?.order.first()?;
            let latest = last_use(index, known);
            if latest == known || updates_left == 0 {
                return Some(index);
            }
            self.join(owner, index, latest);
            updates_left -= 1;
        }
    }
}
