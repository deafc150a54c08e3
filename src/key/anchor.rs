//! Objects that keys refer to.

use std::any::Any;

/// What a key stands for when its bytes are only a number. Entries and builds keep it alive, and with it the number.
pub trait Anchor: Any + Send + Sync {
    fn is_storable(&self) -> bool {
        false
    }

    /// If it is storable: the bytes of its key in a store, which is of the kind `RECORDS`.
    fn records(&self) -> Vec<u8> {
        Vec::new()
    }

    /// How it differs from what was known before it.
    fn novelty(&self) -> Option<String> {
        None
    }
}
