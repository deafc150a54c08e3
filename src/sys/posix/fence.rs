//! There is no asymmetric fence, so each release of a hazard pointer makes a fence of its own.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

pub fn heavy_fence() {
    fence(SeqCst);
}

pub fn has_heavy_fence() -> bool {
    false
}
