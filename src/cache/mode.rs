//! Switching a cache off, and checking its keys.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::explain::Reason;
use super::stats::Count;
use super::{Shared, Value};
use crate::log::log;
use crate::memory::Ref;
use crate::settings;

/// Whether a cache is used, and trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Cache as usual, unless `KILN_MODE` says otherwise.
    #[default]
    On,
    /// Every lookup misses. Nothing is kept, shared or waited for.
    Off,
    /// Every hit is built again and compared with the cached value. The caller gets the fresh one.
    Verify,
}

impl Mode {
    pub(super) fn or_from_environment(self) -> Self {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        match settings::keyword("KILN_MODE").as_str() {
            _ if self != Self::On => self,
            "" | "on" => Self::On,
            "off" => Self::Off,
            "verify" => Self::Verify,
            unknown => {
                if !HAS_WARNED.swap(true, Relaxed) {
                    log!(Warning, "KILN_MODE={unknown} is ignored: use on, off or verify");
                }
                Self::On
            }
        }
    }
}

impl<V: Value> Shared<V> {
    pub(super) fn verify(&self, cached: &Ref<V>, fresh: &V) {
        match self.value_type.equal(cached, fresh) {
            Ok(is_same) => {
                self.counters.bump(Count::Verified);
                if !is_same {
                    self.counters.bump(Count::VerifyMismatches);
                    self.announce(Reason::Mismatch, Ref::key(cached), "");
                }
            }
            Err(error) => log!(Debug, "{} is not verified: {error}", Ref::key(cached).brief()),
        }
    }
}
