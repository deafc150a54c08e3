//! Each kind of dependency, in memory and from a store.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use kilncache::{Build, Request};

use crate::scene::*;

/// The value is served until `change`, and again after `undo`. Returns the explanation of the miss between them.
fn story(
    scene: &Scene,
    request: &Request<'_>,
    name: impl FnOnce(&Build),
    change: impl FnOnce(),
    undo: impl FnOnce(),
) -> String {
    let cache = scene.cache();
    let served = || [&cache, &scene.cache()].map(|cache| get(cache, "key", request).is_some());
    make(&cache, "key", request, |build| {
        name(build);
        "value".into()
    });
    assert_eq!(served(), [true; 2]);
    change();
    let explanation = why(&cache, "key", request);
    assert_eq!(why(&scene.cache(), "key", request), explanation);
    undo();
    assert_eq!(served(), [true; 2]);
    cache.erase("key", request).unwrap();
    explanation
}

#[test]
fn a_file_is_compared_by_content_even_at_the_same_size_and_time() {
    let scene = Scene::new();
    let (path, write) = (scene.write("include/tile.h", "16"), |text| _ = scene.write("include/tile.h", text));
    let name = |build: &Build| build.depends_on_file(&path);
    let explanation = story(&scene, &under(&[&scene.at("")]), name, || write("32"), || write("16"));
    assert_eq!(explanation, "dependency changed: include/tile.h changed");
    story(&scene, &plain(), name, || fs::remove_file(&path).unwrap(), || write("16"));
}

#[test]
fn a_change_in_the_tick_of_the_last_check_is_seen() {
    let (scene, cache) = (Scene::new(), cache_with(|_| {}, &[]));
    let path = scene.write("tile.h", "16");
    make(&cache, "key", &plain(), |build| read(build, &path));
    for text in ["16", "32"].repeat(200) {
        // Without a look at its times, after which some kernels give the next change a finer one.
        fs::write(&path, text).unwrap();
        assert_eq!(get(&cache, "key", &plain()).is_some(), text == "16");
    }
}

#[test]
fn a_link_that_is_pointed_elsewhere_misses() {
    let scene = Scene::new();
    _ = [scene.write("1/tile.h", "16"), scene.write("2/tile.h", "32")];
    let (link, point) = (scene.link("current", "1"), |target| _ = scene.link("current", target));
    story(&scene, &plain(), |build| build.depends_on_file(link.join("tile.h")), || point("2"), || point("1"));
}

#[test]
fn a_file_that_was_absent_must_be_so() {
    let scene = Scene::new();
    let name = |build: &Build| build.depends_on_absence(scene.at("first/tile.h"));
    let (create, remove) = (|| _ = scene.write("first/tile.h", ""), || scene.rename("first", "gone"));
    let explanation = story(&scene, &under(&[&scene.at("")]), name, create, remove);
    assert_eq!(explanation, "dependency changed: first/tile.h appeared");
}

#[test]
fn a_listing_is_of_names_and_not_of_their_content() {
    let scene = Scene::new();
    scene.write("plugins/a", "1");
    let name = |build: &Build| build.depends_on_listing(scene.at("plugins"));
    let (add, replace) = (|| _ = scene.write("plugins/b", "2"), || scene.rename("plugins/b", "plugins/a"));
    let explanation = story(&scene, &under(&[&scene.at("")]), name, add, replace);
    assert_eq!(explanation, "dependency changed: the listing of plugins changed");
}

#[test]
fn a_variable_that_is_unset_empty_or_set_differs_each_time() {
    let (scene, set) = (Scene::new(), |value| set_variable("CPATH", value));
    for (before, after) in [(None, Some("")), (Some("/a"), Some("/b")), (Some("/a"), None)] {
        set(before);
        let explanation =
            story(&scene, &plain(), |build| build.depends_on_variable("CPATH"), || set(after), || set(before));
        assert_eq!(explanation, "dependency changed: CPATH changed");
    }
}

#[test]
fn a_store_holds_a_variables_name_and_not_its_value() {
    let scene = Scene::new();
    set_variable("KILN_TEST_TOKEN", Some("hunter2"));
    let ticket = ticket(&scene.cache(), "key", &plain());
    ticket.depends_on_variable("KILN_TEST_TOKEN");
    ticket.publish("value".into());
    let is_stored = |text| Command::new("grep").args(["-rq", text]).arg(scene.at("store")).status().unwrap().success();
    assert!(is_stored("KILN_TEST_TOKEN") && !is_stored("hunter2"));
}

#[test]
fn a_program_is_the_one_that_path_finds_now() {
    let scene = Scene::new();
    let install = |name, text| fs::set_permissions(scene.write(name, text), Permissions::from_mode(0o755)).unwrap();
    let path =
        format!("{}:{}:{}", scene.at("first").display(), scene.at("second").display(), std::env::var("PATH").unwrap());
    set_variable("PATH", Some(&path));
    let name = |build: &Build| build.depends_on_program("tilecc");
    story(&scene, &plain(), name, || install("second/tilecc", "1"), || scene.rename("second", "gone"));
    install("second/tilecc", "1");
    story(&scene, &plain(), name, || install("second/tilecc", "2"), || install("second/tilecc", "1"));
    let explanation = story(&scene, &plain(), name, || install("first/tilecc", "2"), || install("first/tilecc", "1"));
    assert_eq!(explanation, "dependency changed: tilecc changed");
}

#[test]
fn each_file_in_a_compilers_dependency_file_counts_whatever_its_name() {
    let scene = Scene::new();
    let mut names = vec![&b"a b.h"[..], b"#c.h", b"$d.h", b"e:f.h"];
    // The file system of macOS refuses such a name.
    names.extend(cfg!(target_os = "linux").then_some(&b"\xff.h"[..]));
    let write = |name: &[u8], text| _ = scene.write(OsStr::from_bytes(name), text);
    names.iter().for_each(|name| write(name, "// 1"));
    let source: Vec<_> = names.iter().map(|name| [b"#include \"", *name, b"\"\n"].concat()).collect();
    fs::write(scene.at("k.c"), source.concat()).unwrap();
    let compile = |build: &Build| {
        let status = Command::new("cc").args(["-M", "-MP", "-MF", "k.d", "k.c"]).current_dir(scene.at("")).status();
        assert!(status.unwrap().success());
        build.depends_on_depfile(scene.at("k.d"), Some(&scene.at("")));
    };
    for name in names {
        story(&scene, &plain(), compile, || write(name, "// 2"), || write(name, "// 1"));
    }
}

#[test]
fn a_value_is_not_kept_if_what_it_read_cannot_be_checked() {
    let scene = Scene::new();
    assert!(Command::new("mkfifo").arg(scene.at("pipe")).status().unwrap().success());
    let cache = scene.cache();
    for path in
        [scene.at("pipe"), scene.at("missing"), scene.at(""), "/dev/null".into(), "".into(), "a/".repeat(9999).into()]
    {
        for name in [
            |build: &Build, path| build.depends_on_file(path),
            |build: &Build, path| build.depends_on_depfile(path, None),
        ] {
            let ticket = ticket(&cache, "key", &plain());
            name(&ticket, path.clone());
            assert_eq!(*ticket.publish("value".into()), "value");
            assert_eq!(get(&cache, "key", &plain()), None, "{path:?}");
        }
    }
}

#[test]
fn a_reader_does_not_wait_at_a_pipe_that_has_taken_a_files_place() {
    let scene = Scene::new();
    let path = scene.write("tile.h", "");
    assert!(Command::new("mkfifo").arg(scene.at("pipe")).status().unwrap().success());
    let restore = || scene.rename(scene.write("new", ""), &path);
    story(&scene, &plain(), |build| build.depends_on_file(&path), || scene.rename("pipe", &path), restore);
}

#[test]
fn check_on_load_skips_the_check_in_memory_only() {
    let scene = Scene::new();
    let (cache, path, lazy) = (scene.cache(), scene.write("tile.h", "16"), request(|it| it.check_on_load = true));
    make(&cache, "key", &lazy, |build| read(build, &path));
    scene.write("tile.h", "32");
    assert_eq!(get(&cache, "key", &lazy).unwrap(), "16");
    assert_eq!(get(&scene.cache(), "key", &lazy), None);
    assert!(cache.probe("key", &plain()).unwrap().is_none());
}

#[test]
fn what_a_build_makes_itself_is_no_dependency_but_what_it_links_to_is() {
    let scene = Scene::new();
    scene.write("include/tile.h", "16");
    let name = |build: &Build| {
        build.ignore(scene.at("scratch"));
        build.depends_on_file(scene.write("scratch/k.c", ""));
        build.depends_on_file(scene.link("scratch/include", "../include").join("tile.h"));
        build.depends_on_absence(scene.at("scratch/include/new.h"));
        fs::remove_dir_all(scene.at("scratch")).unwrap();
    };
    let write = |name, text| _ = scene.write(name, text);
    story(&scene, &plain(), name, || write("include/tile.h", "32"), || write("include/tile.h", "16"));
    story(&scene, &plain(), name, || write("include/new.h", ""), || scene.rename("include/new.h", "gone"));
}
