//! Directories as values. No case starts a process: until its `exec`, that would share the locks of every case's folders.

#![cfg(not(loom))]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use kilncache::{Cache, Directory, DirectoryType, ErrorKind, Options, Ref, Request, Store, StoreOptions, ValueType};
use rustix::fs::{Mode, OFlags, mkdirat, openat};
use tempfile::TempDir;

/// What release 0.1.1 made of the files of `Scratch::build`. This file never changes.
const RELEASED: &[u8] = include_bytes!("samples/directories/0.1.1.zip");

/// A store, and a parent for folders.
struct Scratch {
    root: TempDir,
    directories: DirectoryType,
}

impl Scratch {
    fn new() -> Self {
        let (root, mut directories) = (tempfile::tempdir().unwrap(), DirectoryType::default());
        fs::create_dir(directories.parent.insert(root.path().join("tmp"))).unwrap();
        Self { root, directories }
    }

    fn cache(&self) -> Cache<Directory> {
        let mut options = Options::default();
        options.compat = "1".into();
        let cache = Cache::with_value_type(options, self.directories.clone());
        let store = Store::open(Some(self.root.path().join("store").as_ref()), StoreOptions::default());
        cache.attach(&store.unwrap()).unwrap();
        cache
    }

    fn build(&self) -> Directory {
        let directory = self.directories.create().unwrap();
        let at = |name| directory.path().join(name);
        fs::create_dir_all(at("lib/empty")).unwrap();
        let script = "#!/bin/sh\necho ran";
        for (name, content) in [("lib/kérnel.so.1", "code"), ("lib.txt", ""), ("back\\slash\n", "odd"), ("run", script)]
        {
            fs::write(at(name), content).unwrap();
        }
        symlink("kérnel.so.1", at("lib/kernel.so")).unwrap();
        fs::set_permissions(at("run"), Permissions::from_mode(0o700)).unwrap();
        directory
    }

    fn get(&self, cache: &Cache<Directory>) -> Ref<Directory> {
        cache.get_or_create("key", &Request::default(), || Ok::<_, kilncache::Error>(self.build())).unwrap()
    }

    fn pack(&self, directory: &Directory) -> kilncache::Result<Vec<u8>> {
        let mut packed = Vec::new();
        self.directories.serialize(directory, &mut packed).map(|()| packed)
    }

    fn copy(&self, directory: &Directory) -> Directory {
        self.directories.unpack(&self.pack(directory).unwrap()).unwrap()
    }

    fn refusal(&self, packed: &[u8]) -> String {
        let refusal = self.directories.unpack(packed).err().expect("it unpacked").to_string();
        assert_eq!(contents(self.root.path()).len(), 1, "{refusal}");
        refusal
    }
}

/// Each file's bytes and whether it is executable; `None` for a folder.
fn contents(root: &Path) -> BTreeMap<PathBuf, Option<(Vec<u8>, bool)>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let is_executable = fs::metadata(&path).unwrap().permissions().mode() & 0o100 != 0;
            let file = path.is_file().then(|| (fs::read(&path).unwrap(), is_executable));
            folders.extend(file.is_none().then(|| path.clone()));
            found.insert(path.strip_prefix(root).unwrap().into(), file);
        }
    }
    found
}

/// As `docs/format.md` says, from each item's kind, depth, name and content.
fn archive(items: &[(u8, u8, &str, &str)]) -> Vec<u8> {
    let mut packed = [&b"KILNDIR1"[..], &(items.len() as u32).to_le_bytes()].concat();
    for &(kind, depth, name, content) in items {
        let size = (content.len() as u64).to_le_bytes();
        packed.extend([&[kind, depth][..], &size, name.as_bytes(), b"\0", content.as_bytes()].concat());
    }
    packed
}

#[test]
fn another_cache_finds_the_files_and_the_last_holder_removes_them() {
    let scratch = Scratch::new();
    let (built, found) = (scratch.get(&scratch.cache()), scratch.cache().get("key", &Request::default()));
    let found = found.unwrap().unwrap();
    assert_ne!(found.path(), built.path());
    assert_eq!(contents(found.path()), contents(built.path()));
    drop((built, found));
    assert!(contents(&scratch.root.path().join("tmp")).is_empty());
}

#[test]
fn a_directory_keeps_its_bytes_and_that_of_the_last_release_opens() {
    let scratch = Scratch::new();
    let expected = archive(&[
        (1, 0, "back\\slash\n", "odd"),
        (0, 0, "lib", ""),
        (0, 1, "empty", ""),
        (1, 1, "kernel.so", "code"),
        (1, 1, "kérnel.so.1", "code"),
        (1, 0, "lib.txt", ""),
        (2, 0, "run", "#!/bin/sh\necho ran"),
    ]);
    let unpacked = [RELEASED, &expected].map(|packed| scratch.directories.unpack(packed).unwrap());
    for directory in unpacked.iter().chain([&scratch.build()]) {
        assert_eq!(scratch.pack(directory).unwrap(), expected);
    }
}

#[test]
fn any_name_that_the_file_system_allows_is_stored() {
    let scratch = Scratch::new();
    let built = scratch.directories.create().unwrap();
    let longer = [&b"..."[..], b"--help", b"..\\up", b"C:", b"a\r\n", b"\xff\xfe", &[b'x'; 255]].map(Vec::from);
    for name in (1..=u8::MAX).map(|byte| vec![byte]).chain(longer) {
        let name = OsStr::from_bytes(&name);
        // A file system refuses "." and "/", and some refuse what is not UTF-8.
        if fs::create_dir(built.path().join(name)).is_ok() {
            fs::write(built.path().join(name).join(name), name.as_bytes()).unwrap();
        }
    }
    assert!(contents(built.path()).len() > 200);
    assert_eq!(contents(scratch.copy(&built).path()), contents(built.path()));
}

#[test]
fn a_path_may_be_longer_than_a_system_call_takes_but_not_deeper_than_the_limit() {
    let (scratch, name) = (Scratch::new(), "x".repeat(255));
    let open = |folder: &File, flags| File::from(openat(folder, &name, flags, Mode::RWXU).unwrap());
    let deepest = |directory: &Directory| {
        (1..128).fold(File::open(directory.path()).unwrap(), |folder, _| {
            _ = mkdirat(&folder, &name, Mode::RWXU);
            open(&folder, OFlags::DIRECTORY)
        })
    };
    let built = scratch.directories.create().unwrap();
    open(&deepest(&built), OFlags::CREATE | OFlags::WRONLY).write_all(b"deep").unwrap();
    let mut content = String::new();
    open(&deepest(&scratch.copy(&built)), OFlags::RDONLY).read_to_string(&mut content).unwrap();
    assert_eq!(content, "deep");

    fs::create_dir_all(built.path().join("a/".repeat(129))).unwrap();
    let refusal = scratch.pack(&built).unwrap_err();
    assert!(refusal.kind() == ErrorKind::LimitExceeded && refusal.to_string().contains("128 levels"), "{refusal}");
}

#[test]
fn a_special_file_or_a_link_to_anything_but_its_own_files_is_not_stored() {
    let scratch = Scratch::new();
    for target in [concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), "lib", "absent", "odd", ""] {
        let built = scratch.build();
        match target {
            "" => drop(std::os::unix::net::UnixListener::bind(built.path().join("odd")).unwrap()),
            _ => symlink(target, built.path().join("odd")).unwrap(),
        }
        assert!(scratch.pack(&built).unwrap_err().to_string().contains("'odd': it is not a file"), "{target}");
    }
}

#[test]
fn an_archive_that_breaks_a_rule_is_refused_and_leaves_nothing() {
    let scratch = Scratch::new();
    for name in ["", ".", "..", "../escaped", "a/b"] {
        assert!(scratch.refusal(&archive(&[(0, 0, "a", ""), (1, 0, name, "x")])).contains("would leave its folder"));
    }
    assert!(scratch.refusal(&archive(&[(1, 0, "a", ""), (1, 1, "b", "")])).contains("before its folder"));
    assert!(scratch.refusal(&archive(&[(1, 0, "a", ""), (1, 0, "a", "")])).contains("'a': File exists"));
    assert!(scratch.refusal(&archive(&[(3, 0, "a", "")])).contains("unknown kind"));
    assert!(scratch.refusal(&archive(&[(1, 128, "a", "")])).contains("128 levels"));
    assert!(scratch.refusal(&[&b"KILNDIR1"[..], &1_000_001u32.to_le_bytes()].concat()).contains("over 1000000 files"));
}

#[test]
fn a_damaged_archive_stays_in_its_folder_and_within_its_size() {
    let scratch = Scratch::new();
    let packed = scratch.pack(&scratch.build()).unwrap();
    for sound in [&packed, RELEASED] {
        for at in 0..sound.len() {
            scratch.refusal(&sound[..at]);
            let mut damaged = sound.to_vec();
            damaged[at] = [b'/', 0xff, 0][at % 3];
            if let Ok(directory) = scratch.directories.unpack(&damaged) {
                let size: usize = contents(directory.path()).values().flatten().map(|file| file.0.len()).sum();
                assert!(size < damaged.len());
            }
            assert_eq!(contents(scratch.root.path()).len(), 1);
        }
    }
}

#[test]
fn a_hit_never_returns_a_folder_that_has_lost_anything() {
    let scratch = Scratch::new();
    let cache = scratch.cache();
    let whole = contents(scratch.get(&cache).path());
    for name in whole.keys().chain([&PathBuf::new()]) {
        let swept = scratch.get(&cache);
        let path = swept.path().join(name);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        assert_eq!(contents(scratch.get(&cache).path()), whole, "{name:?}");
        assert!(scratch.pack(&swept).is_err(), "{name:?}");
    }
    assert_eq!(cache.stats().builds, 1);
}

#[test]
fn a_hit_never_returns_a_folder_that_was_edited_or_added_to_and_no_store_gets_one() {
    let scratch = Scratch::new();
    let cache = scratch.cache();
    let whole = contents(scratch.get(&cache).path());
    let edits: [fn(&Path) -> std::io::Result<()>; 7] = [
        |root| fs::write(root.join("lib/kérnel.so.1"), "CODE"),
        |root| fs::write(root.join("lib/kernel.so"), "CODE"),
        |root| fs::write(root.join("added"), ""),
        |root| fs::create_dir(root.join("lib/empty/added")),
        |root| fs::rename(root.join("lib.txt"), root.join("lib.text")),
        |root| fs::write(root.join("new"), "ODD").and_then(|()| fs::rename(root.join("new"), root.join("lib.txt"))),
        |root| fs::set_permissions(root.join("run"), Permissions::from_mode(0o600)),
    ];
    // Most edits come in the tick in which the folder was unpacked.
    for (at, edit) in edits.iter().enumerate().cycle().take(50) {
        let edited = scratch.get(&cache);
        edit(edited.path()).unwrap();
        assert_eq!(contents(scratch.get(&cache).path()), whole, "{at}");
        assert!(scratch.pack(&edited).is_err(), "{at}");
    }
    assert_eq!(cache.stats().builds, 1);
}

#[test]
fn reading_a_folder_or_importing_from_it_keeps_it_in_memory() {
    let scratch = Scratch::new();
    let cache = scratch.cache();
    let used = scratch.get(&cache);
    contents(used.path());
    fs::create_dir(used.path().join("lib/__pycache__")).unwrap();
    fs::write(used.path().join("lib/__pycache__/kernel.pyc"), "").unwrap();
    fs::write(used.path().join("lock"), "").and_then(|()| fs::remove_file(used.path().join("lock"))).unwrap();
    assert_eq!(scratch.get(&cache).path(), used.path());
}
