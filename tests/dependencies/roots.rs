//! A reader checks its own files, below the roots that its request names.

use std::path::Path;

use crate::scene::*;

/// The checkouts `a` and `equal` agree, and `other` differs.
fn checkouts() -> Scene {
    let scene = Scene::new();
    for (checkout, text) in [("a", "16"), ("equal", "16"), ("other", "32")] {
        _ = [scene.write(format!("{checkout}/include/tile.h"), text), scene.write(format!("{checkout}/src/k.c"), "")];
    }
    scene
}

fn build(scene: &Scene, root: impl AsRef<Path>, file: impl AsRef<Path>) {
    make(&scene.cache(), "key", &under(&[&scene.at(root)]), |build| read(build, scene.at(file)));
}

fn hits(scene: &Scene, root: &str) -> bool {
    get(&scene.cache(), "key", &under(&[&scene.at(root)])).is_some()
}

#[test]
fn another_checkout_hits_when_it_is_equal_and_misses_when_it_is_not() {
    for (root, file) in [
        ("a", "a/include/tile.h"),
        ("a/", "a/./src/../include/tile.h"),
        ("a/src/..", "a/include/tile.h"),
        ("a", "other/../a/include/tile.h"),
        ("link", "link/include/tile.h"),
        ("link", "a/include/tile.h"),
    ] {
        let scene = checkouts();
        scene.link("link", "a");
        build(&scene, root, file);
        scene.rename("a", "gone");
        assert_eq!([hits(&scene, "equal"), hits(&scene, "other")], [true, false], "{root} {file}");
    }
}

#[test]
fn a_file_beside_the_root_is_looked_for_beside_the_readers() {
    let scene = checkouts();
    build(&scene, "a/src", "a/src/../include/tile.h");
    assert_eq!([hits(&scene, "equal/src"), hits(&scene, "other/src")], [true, false]);
}

#[test]
fn a_link_into_a_root_that_is_pointed_elsewhere_misses() {
    for link in ["current", "a/self"] {
        let scene = checkouts();
        build(&scene, "a", scene.link(link, scene.at("a")).join("include/tile.h"));
        assert!(hits(&scene, "a"));
        scene.link(link, scene.at("other"));
        assert!(!hits(&scene, "a"), "{link}");
    }
}

#[test]
fn a_file_below_two_roots_must_be_equal_below_both() {
    let (scene, cache) = (checkouts(), cache_with(|_| {}, &[]));
    make(&cache, "key", &under(&[&scene.at("a"), &scene.at("a/include")]), |build| {
        read(build, scene.at("a/include/tile.h"))
    });
    let hits = |outer, inner| get(&cache, "key", &under(&[&scene.at(outer), &scene.at(inner)])).is_some();
    assert!(hits("equal", "equal/include") && !hits("equal", "other/include") && !hits("other", "equal/include"));
    assert_eq!(get(&cache, "key", &under(&[&scene.at("a")])), None);
}

#[test]
fn check_on_load_still_checks_under_other_roots() {
    let (scene, cache) = (checkouts(), cache_with(|_| {}, &[]));
    make(&cache, "key", &under(&[&scene.at("a")]), |build| read(build, scene.at("a/include/tile.h")));
    let other = scene.at("other");
    let roots = [other.as_path()];
    assert_eq!(get(&cache, "key", &request(|it| (it.roots, it.check_on_load) = (&roots, true))), None);
}

#[test]
fn each_checkouts_entry_is_copied_to_the_nearer_store_with_its_dependencies() {
    let scene = checkouts();
    build(&scene, "a", "a/include/tile.h");
    build(&scene, "other", "other/include/tile.h");
    let (near, far) = (scene.store("near", false), scene.store("store", true));
    for stores in [&[near.clone(), far][..], &[near]] {
        let cache = cache_with(|_| {}, stores);
        let values = ["equal", "other"].map(|root| get(&cache, "key", &under(&[&scene.at(root)])).unwrap());
        assert_eq!(values, ["16", "32"]);
    }
}
