//! A build that uses another cached value inherits its dependencies.

use std::path::Path;
use std::sync::mpsc;
use std::thread;

use kilncache::{Build, Cache, Error, Job, Trie, TrieOptions};

use crate::scene::*;

/// `inner` gets a value that is made from the file.
fn assert_inherits(inner: impl FnOnce(&Scene, &Path) -> String) {
    let (scene, outer) = (Scene::new(), cache_with(|_| {}, &[]));
    let path = scene.write("tile.h", "16");
    assert_eq!(make(&outer, "outer", &plain(), |_| inner(&scene, &path)), "16");
    assert!(get(&outer, "outer", &plain()).is_some());
    scene.write("tile.h", "32");
    assert!(why(&outer, "outer", &plain()).ends_with("tile.h changed"));
}

/// On a thread of its own, so that no build inherits from it.
fn built_elsewhere(scene: &Scene, path: &Path) -> Cache<String> {
    let cache = scene.cache();
    thread::scope(|scope| _ = scope.spawn(|| make(&cache, "inner", &plain(), |build| read(build, path))));
    cache
}

#[test]
fn from_an_inner_build_at_any_depth() {
    assert_inherits(|scene, path| {
        let cache = scene.cache();
        make(&cache, "middle", &plain(), |_| make(&cache, "inner", &under(&[&scene.at("")]), |build| read(build, path)))
    });
}

#[test]
fn from_a_hit_in_memory_or_in_a_store() {
    assert_inherits(|scene, path| get(&built_elsewhere(scene, path), "inner", &plain()).unwrap());
    assert_inherits(|scene, path| built_elsewhere(scene, path).probe("inner", &plain()).unwrap().unwrap().to_string());
    assert_inherits(|scene, path| built_elsewhere(scene, path).put("inner", &plain(), "".into()).unwrap().to_string());
    assert_inherits(|scene, path| {
        drop(built_elsewhere(scene, path));
        get(&scene.cache(), "inner", &plain()).unwrap()
    });
}

#[test]
fn from_a_build_that_it_waited_for() {
    assert_inherits(|scene, path| {
        let cache = scene.cache();
        let ticket = thread::scope(|scope| {
            scope.spawn(|| ticket(&cache, "inner", &request(|it| it.detached = true))).join().unwrap()
        });
        thread::scope(|scope| {
            scope.spawn(|| {
                until(|| cache.stats().waits == 1);
                let text = read(&ticket, path);
                ticket.publish(text)
            });
            make(&cache, "inner", &plain(), |_| unreachable!())
        })
    });
}

#[test]
fn from_a_ticket_that_it_handed_to_another_thread() {
    assert_inherits(|scene, path| {
        let cache = scene.cache();
        let ticket = ticket(&cache, "inner", &plain());
        let finish = || {
            ticket.adopt();
            let text = read(&ticket, path);
            ticket.publish(text).to_string()
        };
        thread::scope(|scope| scope.spawn(finish).join().unwrap())
    });
}

#[test]
fn from_a_job_in_the_background() {
    assert_inherits(|scene, path| {
        let (cache, path, (tell, told)) = (scene.cache(), path.to_owned(), mpsc::channel());
        let job = Job::default().create(move || Ok(read(&Build::current().unwrap(), path)));
        cache.get_or_start("inner", &plain(), || job.done(move |outcome| tell.send(outcome).unwrap())).unwrap();
        told.recv().unwrap().unwrap().unwrap().to_string()
    });
}

#[test]
fn from_a_tries_value() {
    assert_inherits(|scene, path| {
        let cache = scene.cache();
        let mut cursor = Trie::new(&cache, TrieOptions::default()).unwrap().cursor();
        cursor.step("add").unwrap();
        let (_, kilncache::Acquired::Miss(ticket)) = cursor.acquire(&plain()).unwrap() else { panic!("a hit") };
        let text = read(&ticket, path);
        ticket.publish(text).to_string()
    });
}

#[test]
fn from_an_inner_build_that_failed() {
    assert_inherits(|scene, path| {
        let fail = || Err::<String, Box<dyn std::error::Error>>(read(&Build::current().unwrap(), path).into());
        scene.cache().get_or_create("inner", &plain(), fail).unwrap_err().to_string()
    });
}

#[test]
fn a_build_that_outlives_a_failure_on_another_thread_is_not_kept() {
    let cache = cache_with(|_| {}, &[]);
    let first = ticket(&cache, "inner", &request(|it| it.detached = true));
    thread::scope(|scope| {
        scope.spawn(|| ticket(&cache, "inner", &plain()).fail("no such header"));
        until(|| cache.stats().waits == 1);
        let fall_back =
            |_: &Build| cache.get_or_create("inner", &plain(), || Ok::<_, Error>("".into())).unwrap_err().to_string();
        let cache = &cache;
        scope.spawn(move || make(cache, "outer", &plain(), fall_back));
        until(|| cache.stats().waits == 2);
        first.fail("no such header");
    });
    assert_eq!(get(&cache, "outer", &plain()), None);
}

#[test]
fn a_value_made_from_one_that_is_out_of_date_or_not_kept_is_not_kept() {
    let scene = Scene::new();
    let (cache, path, lazy) = (scene.cache(), scene.write("tile.h", "16"), request(|it| it.check_on_load = true));
    make(&cache, "inner", &plain(), |build| read(build, &path));
    scene.write("tile.h", "32");
    assert_eq!(make(&cache, "outer", &plain(), |_| get(&cache, "inner", &lazy).unwrap()), "16");
    make(&cache, "outer", &plain(), |_| {
        make(&cache, "edited", &plain(), |build| read(build, scene.write("tile.h", "64")))
    });
    assert_eq!((cache.stats().builds, get(&cache, "outer", &plain())), (4, None));
}

#[test]
fn the_current_build_is_the_last_that_is_still_open() {
    let (scene, cache) = (Scene::new(), cache_with(|_| {}, &[]));
    let mut tickets: Vec<_> = (0..100).map(|key| ticket(&cache, &key.to_string(), &plain())).collect();
    let middle = tickets.remove(50);
    drop(tickets);
    Build::current().unwrap().depends_on_absence(scene.at("new.h"));
    middle.publish("value".into());
    scene.write("new.h", "");
    assert!(Build::current().is_none() && why(&cache, "50", &plain()).ends_with("new.h appeared"));
}
