//! Text for a cache's `compat`: what stored machine code depends on, besides its key.

use std::ffi::c_void;

use super::os::images;
#[cfg(not(target_arch = "x86_64"))]
use super::os::process::cpu_features as features;
use crate::error::{Error, ErrorKind, Result};

/// The CPU's architecture and instruction sets, such as `x86_64+sse3+avx2`.
pub fn cpu() -> String {
    std::iter::once(std::env::consts::ARCH.into()).chain(features()).collect::<Vec<String>>().join("+")
}

#[cfg(target_arch = "x86_64")]
fn features() -> impl Iterator<Item = String> {
    macro_rules! detected {
        ($($name:tt)+) => { [$(is_x86_feature_detected!($name).then_some($name)),+] };
    }
    let named = detected!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi1" "bmi2" "tbm" "adx" "movbe" "aes" "pclmulqdq"
        "sha" "gfni" "vaes" "vpclmulqdq" "avx" "f16c" "fma" "avx2" "avxvnni" "avxifma" "avxneconvert" "avxvnniint8"
        "avxvnniint16" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
        "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16" "avx512vp2intersect"
    );
    // `std` has no names for these yet: the subleaf of CPUID leaf 7, and the bit of EDX.
    let newer = [("amx-bf16", 0, 22), ("amx-tile", 0, 24), ("amx-int8", 0, 25), ("avx10", 1, 19), ("apx", 1, 21)];
    #[allow(unused_unsafe)] // Since Rust 1.94.
    // SAFETY: every x86-64 has CPUID, and one with AVX2 has that leaf.
    let edx = |subleaf| unsafe { std::arch::x86_64::__cpuid_count(7, subleaf) }.edx;
    let newer = newer
        .map(|(name, subleaf, bit)| (is_x86_feature_detected!("avx2") && edx(subleaf) >> bit & 1 != 0).then_some(name));
    named.into_iter().chain(newer).flatten().map(String::from)
}

/// Names the build of the loaded library or program that holds `address`: `build-id:` and its GNU build id, or else
/// `blake3:` and a digest of its file.
pub fn library(address: *const c_void) -> Result<String> {
    let image = images::holding(address.addr())
        .ok_or_else(|| Error::invalid("address is not in a loaded library: pass that of one of its functions"))?;
    if let Some(id) = &image.build_id {
        return Ok(id.iter().fold("build-id:".into(), |text, byte| format!("{text}{byte:02x}")));
    }
    let digest = image.open().and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    digest.map(|digest| format!("blake3:{digest}")).map_err(|error| {
        Error::new(ErrorKind::Io, format!("the library has no build id, and its file cannot be read: {error}"))
    })
}
