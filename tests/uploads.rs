//! What happens only to memory never keeps a value from the stores.

#![cfg(not(loom))]

#[allow(dead_code)]
#[path = "dependencies/scene.rs"]
mod scene;

use std::sync::{Arc, Mutex};

use kilncache::{Acquired, Cache, Executor, Load, Request, Task, Trie, TrieOptions, Verdict};
use scene::{Scene, cache_with, get, make, plain, request, ticket};

/// A cache whose uploads wait until it is dropped.
fn held_back(scene: &Scene) -> Cache<String> {
    let tasks = Arc::new(Mutex::new(Vec::<Task>::new()));
    let executor = Executor::new(move |task| tasks.lock().unwrap().push(task));
    cache_with(
        |options| (options.write_behind_bytes, options.executor) = (1 << 20, Some(executor)),
        &[scene.store("store", false)],
    )
}

fn in_memory(refresh: bool) -> Request<'static> {
    request(|request| (request.memory_only, request.refresh) = (true, refresh))
}

type Change = fn(&Cache<String>);

/// Each, with what memory has afterwards.
const CHANGES: [(Change, Option<&str>); 6] = [
    (|cache| _ = cache.erase("key", &in_memory(false)).unwrap(), None),
    (|cache| cache.clear_memory(), None),
    (|cache| cache.set_max_entries(0), None),
    (|cache| _ = make(cache, "key", &in_memory(true), |_| "local".into()), Some("local")),
    (
        |cache| {
            cache.clear_memory();
            make(cache, "key", &in_memory(false), |_| "local".into());
        },
        Some("local"),
    ),
    (
        |cache| {
            cache.clear_memory();
            cache.put("key", &in_memory(false), "local".into()).unwrap();
        },
        Some("local"),
    ),
];

#[test]
fn a_queued_upload_or_a_build_in_flight_outlives_every_change_to_memory() {
    for (at, (change, left)) in CHANGES.into_iter().enumerate() {
        for is_built in [true, false] {
            let scene = Scene::new();
            let cache = held_back(&scene);
            let mut ticket = Some(ticket(&cache, "key", &plain()));
            ticket.take_if(|_| is_built).map(|ticket| ticket.publish("built".into()));
            change(&cache);
            ticket.map(|ticket| ticket.publish("built".into()));
            assert_eq!(get(&cache, "key", &in_memory(false)).as_deref(), left, "{at} {is_built}");
            assert_eq!(get(&scene.cache(), "key", &plain()), None);
            drop(cache);
            assert_eq!(get(&scene.cache(), "key", &plain()).as_deref(), Some("built"), "{at} {is_built}");
        }
    }
}

#[test]
fn a_fusion_is_stored_although_its_trie_has_dropped_it() {
    let finish = |trie: &Trie<String>, record: &str| {
        let mut cursor = trie.cursor();
        cursor.step(record).unwrap();
        cursor.acquire(&plain()).unwrap().1
    };
    let evict = |trie: &Trie<String>| {
        trie.set_max_fusions(1).unwrap();
        finish(trie, "other");
    };
    for (resets, is_built) in [(false, false), (false, true), (true, false), (true, true)] {
        let scene = Scene::new();
        let cache = held_back(&scene);
        let trie = Trie::new(&cache, TrieOptions::default()).unwrap();
        let Acquired::Miss(ticket) = finish(&trie, "add") else { panic!("a hit") };
        let mut ticket = Some(ticket);
        ticket.take_if(|_| is_built).map(|ticket| ticket.publish("built".into()));
        if resets {
            trie.reset()
        } else {
            evict(&trie)
        }
        ticket.map(|ticket| ticket.publish("built".into()));
        assert_eq!(cache.stats().entries, 0);
        drop((trie, cache));

        let cache = scene.cache();
        let found = finish(&Trie::new(&cache, TrieOptions::default()).unwrap(), "add");
        assert!(matches!(found, Acquired::Hit(value) if *value == "built"), "{resets} {is_built}");
    }
}

#[test]
fn a_variant_is_stored_although_another_is_published_or_rejected_first() {
    let scene = Scene::new();
    let cache = held_back(&scene);
    let first = ticket(&cache, "key", &plain());
    first.depends_on_guard("first");
    cache.clear_memory();
    let second = ticket(&cache, "key", &request(|request| request.detached = true));
    second.depends_on_guard("second");
    let second = second.publish("second".into());
    first.publish("first".into());
    cache.reject(&second);
    drop(cache);

    let stored = Mutex::new(Vec::new());
    let note = Load::new(|value: &String| {
        stored.lock().unwrap().push(value.clone());
        Verdict::NotMine
    });
    let mut any = plain();
    any.guard = Some(&|_| true);
    any.load = Some(&note);
    get(&scene.cache(), "key", &any);
    assert_eq!(*stored.lock().unwrap(), ["first"]);
}

#[test]
fn a_variant_that_is_built_while_a_refresh_is_being_stored_joins_it() {
    let scene = Scene::new();
    let cache = held_back(&scene);
    for (device, refresh) in [("first", true), ("second", false)] {
        let ticket = ticket(&cache, "key", &request(|request| request.refresh = refresh));
        ticket.depends_on_guard(device);
        ticket.publish(device.into());
    }
    drop(cache);
    for device in ["first", "second"] {
        let (mut own, guard) = (plain(), |guard: &[u8]| guard == device.as_bytes());
        own.guard = Some(&guard);
        assert_eq!(get(&scene.cache(), "key", &own).as_deref(), Some(device));
    }
}

#[test]
fn a_put_with_a_load_joins_a_stored_value_that_it_has_not_seen() {
    let scene = Scene::new();
    let loads = ["first", "second"].map(|device| {
        (device, Load::new(move |value: &String| if value == device { Verdict::Use } else { Verdict::NotMine }))
    });
    for (device, load) in &loads {
        scene.cache().put("key", &request(|request| request.load = Some(load)), device.to_string()).unwrap();
    }
    for (device, load) in &loads {
        assert_eq!(get(&scene.cache(), "key", &request(|request| request.load = Some(load))).as_deref(), Some(*device));
    }
}
