//! Threads that ask for one key at once, from checkouts that differ.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use kilncache::{Build, Error};

use crate::scene::*;

#[test]
fn each_waiter_gets_its_own_variant_and_each_is_built_once() {
    let scene = Scene::new();
    let cache = scene.cache();
    _ = ["a", "b"].map(|name| scene.write(format!("{name}/tile.h"), name));
    let first = ticket(&cache, "key", &request(|it| it.detached = true));
    let ask = |name| {
        let root = scene.at(name);
        assert_eq!(make(&cache, "key", &under(&[&root]), |build| read(build, root.join("tile.h"))), name);
    };
    thread::scope(|scope| {
        ["a", "b"].repeat(4).into_iter().for_each(|name| _ = scope.spawn(move || ask(name)));
        until(|| cache.stats().waits == 8);
        drop(first);
    });
    assert_eq!(cache.stats().builds, 2);
}

#[test]
fn waiters_for_values_that_are_never_kept_end_up_building_side_by_side() {
    const THREADS: usize = 8;
    let (scene, cache, begun) = (Scene::new(), cache_with(|_| {}, &[]), AtomicUsize::new(0));
    let build = |build: &Build| {
        build.depends_on_file(scene.at("missing"));
        match begun.fetch_add(1, SeqCst) {
            // Until all the others wait for this one too.
            earlier @ ..3 => {
                until(|| cache.stats().waits as usize == (0..=earlier).map(|it| THREADS - 1 - it).sum::<usize>())
            }
            _ => until(|| begun.load(SeqCst) == THREADS),
        }
        String::new()
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(|| make(&cache, "key", &plain(), build))));
}

#[test]
fn failures_are_the_answer_only_for_waiters_with_the_same_roots() {
    for (last, expected) in [("broken", false), ("sound", true)] {
        let (scene, cache) = (Scene::new(), cache_with(|_| {}, &[]));
        let first = ticket(&cache, "key", &under(&[&scene.at("broken")]));
        thread::scope(|scope| {
            scope.spawn(|| ticket(&cache, "key", &under(&[&scene.at("broken")])).fail("syntax error"));
            until(|| cache.stats().waits == 1);
            let waiter =
                scope.spawn(|| cache.get_or_create("key", &under(&[&scene.at(last)]), || Ok::<_, Error>("".into())));
            until(|| cache.stats().waits == 2);
            first.fail("syntax error");
            assert_eq!(waiter.join().unwrap().is_ok(), expected);
        });
    }
}
