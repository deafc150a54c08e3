//! What Cargo has no setting for: link arguments of the shared library, and `cfg(tsan)`.

/// Changes only if the ABI breaks, which it is promised not to.
const ABI: u32 = 0;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple") {
        // There, a library that has thread-locals is never unloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libkilncache.{ABI}.dylib");
    } else {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkilncache.so.{ABI}");
        // Thread-exit and fork handlers point into the library, so `dlclose` must leave it mapped.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }

    // For the tests that compile C.
    println!("cargo::rustc-env=KILN_TARGET={}", std::env::var("TARGET").expect("Cargo sets it"));

    // `cfg(sanitize)` itself is unstable.
    println!("cargo::rustc-check-cfg=cfg(tsan)");
    if std::env::var("CARGO_CFG_SANITIZE").is_ok_and(|sanitizers| sanitizers.contains("thread")) {
        println!("cargo::rustc-cfg=tsan");
    }
}
