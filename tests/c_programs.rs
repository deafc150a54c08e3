//! C programs build against the committed header, and run on the shared library that Cargo has just made.

#![cfg(not(loom))]

use std::path::Path;
use std::process::Command;

/// A function that runs the program, always in the same folder, and returns what it printed.
fn build(source: &str) -> impl Fn(&[&str]) -> String {
    let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let (built, versioned, search_path) = if cfg!(target_vendor = "apple") {
        ("libkilncache.dylib", "libkilncache.0.dylib", "DYLD_LIBRARY_PATH")
    } else {
        ("libkilncache.so", "libkilncache.so.0", "LD_LIBRARY_PATH")
    };
    let (library, program) = (scratch.path().join(versioned), scratch.path().join("program"));
    std::os::unix::fs::symlink(std::env::current_exe().unwrap().with_file_name(built), &library).unwrap();

    let mut build = cc::Build::new();
    build.target(env!("KILN_TARGET")).host(env!("KILN_TARGET")).opt_level(0).cargo_metadata(false);
    let mut compiler =
        build.std("c11").warnings_into_errors(true).include(root.join("include")).get_compiler().to_command();
    assert!(compiler.arg(root.join(source)).arg(&library).arg("-o").arg(&program).status().unwrap().success());

    move |arguments| {
        let mut program = Command::new(&program);
        let run =
            program.args(arguments).current_dir(scratch.path()).env(search_path, scratch.path()).output().unwrap();
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        String::from_utf8(run.stdout).unwrap()
    }
}

#[test]
fn the_minimal_example_compiles_its_key_once() {
    assert_eq!(build("examples/minimal.c")(&[]), "machine code (compiles: 1)\n".repeat(2));
}

#[test]
fn the_program_that_uses_each_struct_of_the_first_release_passes_its_checks() {
    build("tests/abi/old_program.c")(&["store"]);
}

#[test]
fn the_second_run_of_the_directory_example_finds_the_files_in_the_store() {
    let run = build("examples/directory.c");
    assert_eq!([run(&[]), run(&[])], ["compiled\nmachine code\n", "machine code\n"]);
}
