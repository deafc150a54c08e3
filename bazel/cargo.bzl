"""Builds the library with the machine's cargo, so that a workspace needs no Rust rules of its own."""

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "library",
    srcs = ["libkilncache.a"],
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

# As in cmake/Package.cmake.
_LINUX = ["-Wl,--exclude-libs,libkilncache.a,-z,nodelete", "-ldl", "-lm", "-lpthread"]
_MACOS = ["-framework Security", "-framework CoreFoundation"]

def _cargo_library(ctx):
    cargo = ctx.getenv("KILN_CARGO") or ctx.which("cargo")
    if not cargo:
        fail("kilncache is written in Rust, and cargo was not found. Install Rust, or pass --repo_env=KILN_CARGO=PATH.")
    manifest = ctx.path(ctx.attr.manifest)
    ctx.watch_tree(manifest.dirname.get_child("src"))
    for name in ["Cargo.toml", "Cargo.lock", "build.rs"]:
        ctx.watch(manifest.dirname.get_child(name))

    profile, target = ctx.getenv("KILN_CARGO_PROFILE", "release"), ctx.getenv("KILN_RUST_TARGET", "")
    folder = ctx.getenv("KILN_CARGO_TARGET_DIR", "cargo")
    command = [cargo, "build", "--locked", "--lib", "--no-default-features", "--features=redis,s3", "--profile", profile]
    command += ["--manifest-path", manifest, "--target-dir", folder] + (["--target", target] if target else [])
    ctx.report_progress("Building kilncache with cargo")
    built = ctx.execute(command, timeout = 3600)
    if built.return_code != 0:
        fail("cargo could not build kilncache:\n" + built.stderr)

    archive = ctx.path(folder).get_child(target or ".", "debug" if profile == "dev" else profile, "libkilncache.a")
    if ctx.execute(["cp", archive, "."]).return_code != 0:
        fail("cargo left no {}".format(archive))
    ctx.delete("cargo")
    is_macos = "apple" in target if target else ctx.os.name.startswith("mac")
    ctx.file("BUILD.bazel", _BUILD.format(linkopts = _MACOS if is_macos else _LINUX))

cargo_library = repository_rule(_cargo_library, attrs = {"manifest": attr.label(mandatory = True)})
