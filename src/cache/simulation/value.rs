//! The values of a run. Each is a number from the ledger, which counts its copies.

use std::sync::Arc;

use super::world::{Bug, World};
use crate::cache::ValueType;
use crate::error::Result;
use crate::store::Payload;

pub struct Kernel {
    pub number: usize,
    pub copy: usize,
    world: Arc<World>,
}

impl Kernel {
    pub fn new(world: &Arc<World>, number: usize) -> Self {
        Self { number, copy: world.ledger.open().new_copy(), world: Arc::clone(world) }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.world.ledger.open().destroy(self.copy);
    }
}

pub struct Kernels(pub Arc<World>);

impl ValueType<Kernel> for Kernels {
    fn is_serializable(&self) -> bool {
        true
    }

    /// The mark tells a value from a list of keys, for those who watch the requests.
    fn serialize(&self, value: &Kernel, out: &mut Vec<u8>) -> Result<()> {
        self.0.schedule.dawdle();
        out.extend([u8::try_from(value.number).unwrap(), b'!']);
        Ok(())
    }

    fn deserialize(&self, payload: Payload) -> Result<Kernel> {
        self.0.schedule.dawdle();
        Ok(Kernel::new(&self.0, if self.0.has(Bug::LoadsAnotherValue) { 0 } else { payload[0].into() }))
    }
}
