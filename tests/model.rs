//! The pin and ticket protocols under loom, which tries every interleaving and every reordering that the memory model
//! allows, up to a bound on preemptions. The code under test is the whole cache; only `sys` is swapped.

#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

use kilncache::{Acquired, Cache, ErrorKind, Options, Ref, Request, Ticket};

/// A value that makes loom fail the run if a read of it is not ordered before its drop.
struct Canary {
    id: u32,
    life: Arc<Life>,
}

struct Life {
    alive: UnsafeCell<bool>,
    drops: AtomicUsize,
}

// SAFETY: loom checks every access to the cell.
unsafe impl Sync for Life {}

impl Canary {
    fn new(id: u32) -> Self {
        Self { id, life: Arc::new(Life { alive: UnsafeCell::new(true), drops: AtomicUsize::new(0) }) }
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // SAFETY: as above.
        self.life.alive.with_mut(|alive| unsafe { *alive = false });
        self.life.drops.fetch_add(1, SeqCst);
    }
}

impl Life {
    fn assert_alive(&self) {
        // SAFETY: as above.
        assert!(self.alive.with(|alive| unsafe { *alive }), "destroyed while a ref was held");
    }

    fn assert_dropped_once(&self) {
        assert_eq!(self.drops.load(SeqCst), 1);
    }
}

type Shared = Arc<Cache<Canary>>;

fn check(max_entries: u64, run: impl Fn(Shared) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.max_branches = 20_000;
    model.check(move || {
        let mut options = Options::default();
        options.max_entries = max_entries;
        run(Arc::new(Cache::new(options)));
    });
}

fn spawn<R: 'static>(cache: &Shared, run: impl FnOnce(&Cache<Canary>) -> R + 'static) -> JoinHandle<R> {
    let cache = Arc::clone(cache);
    thread::spawn(move || run(&cache))
}

fn put(cache: &Cache<Canary>, key: &str, id: u32) -> Arc<Life> {
    Arc::clone(&cache.put(key, &Request::default(), Canary::new(id)).unwrap().life)
}

fn get(cache: &Cache<Canary>, key: &str) -> Option<Ref<Canary>> {
    cache.get(key, &Request::default()).unwrap()
}

/// Adds an entry and hits it, after which the calling thread's hits take the lock-free path.
fn put_and_warm(cache: &Cache<Canary>, key: &str, id: u32) -> Arc<Life> {
    let life = put(cache, key, id);
    get(cache, key).unwrap();
    life
}

fn ticket(cache: &Cache<Canary>, key: &str) -> Ticket<Canary> {
    match cache.acquire(key, &Request::default()).unwrap() {
        Acquired::Miss(ticket) => ticket,
        Acquired::Hit(_) => panic!("{key} is cached"),
    }
}

/// The value's id, and whether this call built it.
fn get_or_build(cache: &Cache<Canary>, key: &str, id: u32) -> kilncache::Result<(u32, bool)> {
    Ok(match cache.acquire(key, &Request::default())? {
        Acquired::Hit(value) => (value.id, false),
        Acquired::Miss(ticket) => (ticket.publish(Canary::new(id)).id, true),
    })
}

#[test]
fn a_hit_that_races_with_an_erase_keeps_its_value_and_one_side_destroys_it() {
    check(4, |cache| {
        let life = put_and_warm(&cache, "a", 1);
        let eraser = spawn(&cache, |cache| cache.erase("a", &Request::default()).unwrap());
        if let Some(_held) = get(&cache, "a") {
            life.assert_alive();
        }
        assert!(eraser.join().unwrap());
        life.assert_dropped_once();
    });
}

#[test]
fn an_entrys_first_hit_keeps_its_value_through_an_eviction() {
    check(1, |cache| {
        put_and_warm(&cache, "warm", 0);
        let life = put(&cache, "a", 1);
        let evictor = spawn(&cache, |cache| put(cache, "b", 2));
        if let Some(_held) = get(&cache, "a") {
            life.assert_alive();
        }
        evictor.join().unwrap().assert_alive();
        life.assert_dropped_once();
    });
}

#[test]
fn an_entrys_first_hit_keeps_its_value_while_the_table_grows_and_is_cleared() {
    check(4, |cache| {
        put_and_warm(&cache, "warm", 0);
        let life = put(&cache, "a", 1);
        let writer = spawn(&cache, |cache| {
            put(cache, "b", 2);
            cache.clear_memory();
        });
        if let Some(_held) = get(&cache, "a") {
            life.assert_alive();
        }
        writer.join().unwrap();
        life.assert_dropped_once();
    });
}

#[test]
fn a_hit_never_returns_the_entry_that_took_over_its_index() {
    check(1, |cache| {
        let life = put_and_warm(&cache, "a", 1);
        let evictor = spawn(&cache, |cache| put(cache, "b", 2));
        if let Some(held) = get(&cache, "a") {
            life.assert_alive();
            assert_eq!(held.id, 1);
        }
        evictor.join().unwrap().assert_alive();
        life.assert_dropped_once();
    });
}

#[test]
fn a_resident_key_is_found_while_the_table_grows_and_shifts() {
    check(4, |cache| {
        put_and_warm(&cache, "a", 1);
        let writer = spawn(&cache, |cache| {
            put(cache, "b", 2);
            cache.erase("b", &Request::default()).unwrap();
        });
        assert_eq!(get(&cache, "a").unwrap().id, 1);
        writer.join().unwrap();
    });
}

#[test]
fn a_clone_outlives_the_pin_that_it_came_from() {
    check(4, |cache| {
        let life = put_and_warm(&cache, "a", 1);
        let pinned = get(&cache, "a").unwrap();
        let clearer = spawn(&cache, Cache::clear_memory);
        let clone = pinned.clone();
        drop(pinned);
        life.assert_alive();
        drop(clone);
        clearer.join().unwrap();
        life.assert_dropped_once();
    });
}

#[test]
fn a_pin_is_released_elsewhere_while_its_slot_is_reused_and_both_entries_go() {
    check(4, |cache| {
        let (first, second) = (put_and_warm(&cache, "a", 1), put(&cache, "b", 2));
        let pinned = get(&cache, "a").unwrap();
        cache.erase("a", &Request::default()).unwrap();
        let other = spawn(&cache, move |cache| {
            pinned.life.assert_alive();
            drop(pinned);
            cache.clear_memory();
        });
        if let Some(_held) = get(&cache, "b") {
            second.assert_alive();
        }
        other.join().unwrap();
        first.assert_dropped_once();
        second.assert_dropped_once();
    });
}

#[test]
fn two_callers_of_a_cold_key_build_once() {
    check(4, |cache| {
        let other = spawn(&cache, |cache| get_or_build(cache, "a", 1).unwrap());
        let (here, there) = (get_or_build(&cache, "a", 2).unwrap(), other.join().unwrap());
        assert!(here.0 == there.0 && here.1 != there.1, "{here:?} {there:?}");
    });
}

#[test]
fn after_a_failure_exactly_one_caller_builds() {
    check(4, |cache| {
        let failing = ticket(&cache, "a");
        let callers = [1, 2].map(|id| spawn(&cache, move |cache| get_or_build(cache, "a", id).unwrap()));
        failing.fail("bad luck");
        let [first, second] = callers.map(|caller| caller.join().unwrap());
        assert!(first.0 == second.0 && first.1 != second.1, "{first:?} {second:?}");
    });
}

#[test]
fn a_cancelled_heir_does_not_strand_the_key() {
    check(4, |cache| {
        let abandoned = ticket(&cache, "a");
        let leaver = spawn(&cache, |cache| {
            let mut request = Request::default();
            request.cancelled = Some(&|| true);
            drop(cache.acquire("a", &request));
        });
        drop(abandoned);
        assert_eq!(get_or_build(&cache, "a", 1).unwrap(), (1, true));
        leaver.join().unwrap();
    });
}

#[test]
fn a_put_and_a_publish_agree_on_the_value() {
    check(4, |cache| {
        let building = ticket(&cache, "a");
        let putter = spawn(&cache, |cache| cache.put("a", &Request::default(), Canary::new(1)).unwrap().id);
        let published = building.publish(Canary::new(2)).id;
        assert_eq!((putter.join().unwrap(), get(&cache, "a").unwrap().id), (published, published));
    });
}

#[test]
fn a_build_from_before_a_clear_is_not_kept() {
    check(4, |cache| {
        let building = ticket(&cache, "a");
        let later = spawn(&cache, |cache| {
            cache.clear_memory();
            get_or_build(cache, "a", 2).unwrap()
        });
        assert_eq!(building.publish(Canary::new(1)).id, 1);
        assert_eq!((later.join().unwrap(), get(&cache, "a").unwrap().id), ((2, true), 2));
    });
}

#[test]
fn of_two_builds_that_need_each_other_one_is_refused_and_none_hangs() {
    fn build(cache: &Cache<Canary>, own: Ticket<Canary>, needed: &str) -> bool {
        own.adopt();
        let refused =
            get_or_build(cache, needed, 0).map_err(|error| assert_eq!(error.kind(), ErrorKind::Cycle)).is_err();
        own.publish(Canary::new(1));
        refused
    }
    check(4, |cache| {
        let mut detached = Request::default();
        detached.detached = true;
        let Ok(Acquired::Miss(b)) = cache.acquire("b", &detached) else { panic!("b is cached") };
        let a = ticket(&cache, "a");
        let other = spawn(&cache, |cache| build(cache, b, "a"));
        assert_ne!(build(&cache, a, "b"), other.join().unwrap());
    });
}
