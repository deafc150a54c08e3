//! A request's `load` and `guard` choose among the entries of a key.

use std::cell::RefCell;

use kilncache::{Load, Request, Verdict};

use crate::scene::*;

fn only(wanted: &str) -> Load<'_> {
    Load::new(move |value: &String| if value == wanted { Verdict::Use } else { Verdict::NotMine })
}

fn with<'a>(load: &'a Load<'a>) -> Request<'a> {
    request(|it| it.load = Some(load))
}

#[test]
fn an_entry_that_is_not_mine_stays_and_the_next_is_tried() {
    let scene = Scene::new();
    for name in ["a", "b", "c"] {
        assert_eq!(make(&scene.cache(), "key", &with(&only(name)), |_| name.into()), name);
    }
    let cache = scene.cache();
    for name in ["a", "c", "b", "b"] {
        assert_eq!(get(&cache, "key", &with(&only(name))).unwrap(), name);
    }
    assert_eq!((cache.stats().store_hits, cache.stats().hits, cache.stats().store_rejections), (3, 1, 0));
    assert!(why(&cache, "key", &with(&only("d"))).contains("load declined"));
}

#[test]
fn load_sees_each_entry_once_and_the_newest_first() {
    let scene = Scene::new();
    let (cache, seen) = (scene.cache(), RefCell::new(String::new()));
    for name in ["a", "b", "c"] {
        make(&cache, "key", &with(&only(name)), |_| name.into());
    }
    let load = Load::new(|value: &String| {
        seen.borrow_mut().push_str(value);
        Verdict::NotMine
    });
    drop(ticket(&cache, "key", &with(&load)));
    assert_eq!(*seen.borrow(), "cba");
}

#[test]
fn a_broken_entry_is_rejected_and_only_a_new_build_replaces_it() {
    for is_in_memory in [false, true] {
        let (scene, broken) = (Scene::new(), Load::new(|_: &String| Verdict::Broken("no such symbol".into())));
        let writer = scene.cache();
        make(&writer, "key", &plain(), |_| "old".into());
        let cache = if is_in_memory { writer } else { scene.cache() };
        assert_eq!(why(&cache, "key", &with(&broken)), "entry rejected: ");
        assert_eq!((get(&cache, "key", &plain()), cache.stats().store_rejections), (None, 1));
        assert_eq!(get(&scene.cache(), "key", &plain()).unwrap(), "old");
        make(&cache, "key", &with(&broken), |_| "new".into());
        assert_eq!(get(&scene.cache(), "key", &with(&only("old"))), None);
        assert_eq!(get(&scene.cache(), "key", &plain()).unwrap(), "new");
    }
}

#[test]
fn a_guard_is_asked_once_and_before_its_entry_is_fetched() {
    let scene = Scene::new();
    for name in ["a", "b"] {
        make(&scene.cache(), "key", &plain(), |build| {
            build.depends_on_guard(name);
            name.repeat(100_000)
        });
    }
    let (cache, asked) = (scene.cache(), RefCell::new(Vec::<u8>::new()));
    let guard = |guard: &[u8]| {
        asked.borrow_mut().extend(guard);
        guard == b"a"
    };
    assert!(get(&cache, "key", &request(|it| it.guard = Some(&guard))).unwrap().starts_with('a'));
    assert_eq!(*asked.borrow(), b"ba");
    assert!(cache.store_stats()[0].bytes_read < 110_000);
    assert_eq!(get(&cache, "key", &request(|it| it.check_on_load = true)), None);
}

#[test]
fn reject_removes_one_variant_and_refresh_and_erase_remove_all() {
    let scene = Scene::new();
    let cache = scene.cache();
    let add = |name: &str| make(&cache, "key", &with(&only(name)), |_| name.into());
    let stored =
        || ["a", "b", "c"].iter().filter_map(|name| get(&scene.cache(), "key", &with(&only(name)))).collect::<String>();
    _ = ["a", "b", "c"].map(add);
    cache.reject(&cache.get("key", &with(&only("b"))).unwrap().unwrap());
    assert_eq!(stored(), "ac");
    make(&cache, "key", &request(|it| it.refresh = true), |_| "b".into());
    assert_eq!(stored(), "b");
    add("a");
    assert!(cache.erase("key", &plain()).unwrap());
    assert_eq!(stored(), "");
}

#[test]
fn a_put_stands_beside_the_value_that_its_load_declines() {
    let scene = Scene::new();
    let cache = scene.cache();
    for name in ["a", "b"] {
        assert_eq!(*cache.put("key", &with(&only(name)), name.into()).unwrap(), name);
    }
    assert!(["a", "b"].iter().all(|name| get(&scene.cache(), "key", &with(&only(name))).is_some()));
}

#[test]
fn a_put_meanwhile_gives_no_caller_a_value_that_its_load_has_not_taken() {
    let scene = Scene::new();
    let cache = scene.cache();
    let put = |key| _ = cache.put(key, &request(|it| it.memory_only = true), "theirs".into()).unwrap();
    let build = |_: &_| {
        put("built");
        "mine".into()
    };
    assert_eq!(make(&cache, "built", &with(&only("mine")), build), "mine");

    for (key, stored) in [("loaded", "mine"), ("declined", "other")] {
        scene.cache().put(key, &plain(), stored.into()).unwrap();
        let load = Load::new(|value: &String| {
            put(key);
            if value == "mine" { Verdict::Use } else { Verdict::NotMine }
        });
        assert_eq!(make(&cache, key, &with(&load), |_| "mine".into()), "mine");
    }
}
