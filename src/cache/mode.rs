//! Switching a cache off, checking its keys, and forbidding it to compile.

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
    /// What the stores have of a key when it is first asked for is built again, and replaced. Otherwise as `On`.
    Refresh,
}

impl Mode {
    pub(super) fn serves_hits(self) -> bool {
        matches!(self, Self::On | Self::Refresh)
    }

    pub(super) fn or_from_environment(self) -> Self {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        match settings::keyword("KILN_MODE").as_str() {
            _ if self != Self::On => self,
            "" | "on" => Self::On,
            "off" => Self::Off,
            "verify" => Self::Verify,
            "refresh" => Self::Refresh,
            unknown => {
                if !HAS_WARNED.swap(true, Relaxed) {
                    log!(Warning, "KILN_MODE={unknown} is ignored: use on, off, verify or refresh");
                }
                Self::On
            }
        }
    }
}

/// It guards a deployment, so whatever does not plainly say no says yes.
pub(super) fn refuses_compiles() -> bool {
    settings::text_variable(&["KILN_NO_COMPILE"]).is_some_and(|value| settings::parse_flag(&value) != Some(false))
}
