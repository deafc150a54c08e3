//! If what a build reads changes meanwhile, the value is returned and not kept.

use std::fs;

use kilncache::{Build, Mode};

use crate::scene::*;

/// The folders `1` and `2` have different headers, and `current` is a link to the first.
fn is_kept(builder: impl FnOnce(&Scene, &Build)) -> bool {
    let scene = Scene::new();
    _ = [scene.write("1/tile.h", "16"), scene.write("2/tile.h", "32"), scene.link("current", "1")];
    let cache = scene.cache();
    let ticket = ticket(&cache, "key", &plain());
    builder(&scene, &ticket);
    assert_eq!(*ticket.publish("value".into()), "value");
    let stats = cache.stats();
    assert_eq!(stats.entries, stats.store_writes);
    stats.entries == 1
}

fn swap_folders(scene: &Scene) {
    scene.rename("1", "old");
    scene.rename("2", "1");
}

fn is_kept_after(change: impl FnOnce(&Scene)) -> bool {
    is_kept(|scene, build| {
        change(scene);
        build.depends_on_file(scene.at("current/tile.h"));
    })
}

#[test]
fn files_written_just_before_the_build_or_beside_its_inputs_do_no_harm() {
    assert!(is_kept_after(|_| {}));
    assert!(is_kept_after(|scene| _ = [scene.write("1/k.o", ""), scene.write("k.d", "")]));
}

#[test]
fn an_edit_is_seen_even_if_it_is_undone() {
    assert!(!is_kept_after(|scene| _ = scene.write("1/tile.h", "32")));
    assert!(!is_kept_after(|scene| _ = [scene.write("1/tile.h", "32"), scene.write("1/tile.h", "16")]));
}

#[test]
fn an_old_file_or_folder_that_is_moved_into_place_is_seen() {
    assert!(!is_kept_after(|scene| scene.rename("2/tile.h", "1/tile.h")));
    assert!(!is_kept_after(swap_folders));
}

#[test]
fn a_folder_that_is_swapped_and_then_written_is_seen_after_its_file_was_named() {
    assert!(!is_kept(|scene, build| {
        build.depends_on_file(scene.at("1/tile.h"));
        swap_folders(scene);
        scene.write("1/k.o", "");
    }));
}

#[test]
fn a_link_that_is_swapped_is_seen_however_it_is_spelled() {
    assert!(!is_kept_after(|scene| _ = [scene.link("current", "2"), scene.link("current", "1")]));
    for name in ["current", "current/", "current/."] {
        assert!(!is_kept(|scene, build| {
            scene.link("current", "2");
            build.depends_on_listing(scene.at(name));
        }));
    }
}

#[test]
fn a_file_that_is_deleted_or_created_is_seen() {
    assert!(!is_kept_after(|scene| fs::remove_file(scene.at("1/tile.h")).unwrap()));
    assert!(!is_kept(|scene, build| {
        build.depends_on_absence(scene.at("new.h"));
        scene.write("new.h", "");
    }));
    assert!(!is_kept(|scene, build| {
        build.depends_on_absence(scene.at("1/tile.h"));
        fs::remove_file(scene.at("1/tile.h")).unwrap();
    }));
    assert!(!is_kept(|scene, build| {
        fs::remove_file(scene.write("1/new.h", "")).unwrap();
        build.depends_on_listing(scene.at("1"));
    }));
}

#[test]
fn a_variable_that_changes_is_seen() {
    assert!(!is_kept(|_, build| {
        build.depends_on_variable("KILN_TEST_FLAGS");
        set_variable("KILN_TEST_FLAGS", Some("-O2"));
    }));
}

#[test]
fn a_value_that_is_not_kept_displaces_no_other_unless_it_is_a_refresh() {
    let scene = Scene::new();
    let path = scene.write("tile.h", "16");
    for (cache, refresh) in [(cache_with(|_| {}, &[]), false), (scene.cache(), true)] {
        make(&cache, "key", &plain(), |build| read(build, &path));
        scene.write("tile.h", "32");
        make(&cache, "key", &request(|it| it.refresh = refresh), |build| read(build, scene.write("tile.h", "16")));
        assert_eq!(get(&cache, "key", &plain()).is_some(), !refresh);
    }
}

#[test]
fn verify_mode_compares_only_builds_of_the_same_inputs() {
    let scene = Scene::new();
    let (cache, path) = (cache_with(|options| options.mode = Mode::Verify, &[]), scene.write("tile.h", "16"));
    for text in ["16", "16", "32"] {
        scene.write("tile.h", text);
        make(&cache, "key", &plain(), |build| read(build, &path));
    }
    make(&cache, "key", &plain(), |build| read(build, scene.write("tile.h", "64")));
    assert_eq!((cache.stats().verified, cache.stats().verify_mismatches), (1, 0));
}
