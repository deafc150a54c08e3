//! Switching a cache off, and checking its keys.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::log::log;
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
