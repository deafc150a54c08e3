//! What hits leave behind: each entry's count and recency, also when a thread hits once and then does nothing more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use kilncache::{Cache, Options, Request, Value};

type Named = Cache<&'static str>;

fn with_room<V: Value>(entries: usize) -> Cache<V> {
    let mut options = Options::default();
    options.max_entries = entries as u64;
    Cache::new(options)
}

fn cache_of(names: &[&'static str]) -> Named {
    let cache = with_room(names.len());
    names.iter().for_each(|name| put(&cache, name));
    cache
}

fn put(cache: &Named, name: &'static str) {
    cache.put(name, &Request::default(), name).unwrap();
}

fn hit(cache: &Named, name: &str) {
    cache.get(name, &Request::default()).unwrap().unwrap();
}

fn hits(cache: &Named) -> BTreeMap<&'static str, u64> {
    cache.entries(None).unwrap().iter().map(|entry| (*entry.value, entry.hits)).collect()
}

/// Another thread hits `first`, rests while `meanwhile` runs, and then hits `second`.
fn between_hits<R>(cache: &Named, first: &str, second: &str, meanwhile: impl FnOnce() -> R) -> R {
    let step = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            hit(cache, first);
            step.wait();
            step.wait();
            hit(cache, second);
        });
        step.wait();
        let result = meanwhile();
        step.wait();
        result
    })
}

#[test]
fn a_resting_threads_hit_is_counted_once_and_spares_its_entry() {
    let cache = cache_of(&["a", "b"]);
    let seen = between_hits(&cache, "a", "c", || {
        put(&cache, "c");
        hits(&cache)
    });
    assert_eq!(seen, [("a", 1), ("c", 0)].into());
    assert_eq!(hits(&cache), [("a", 1), ("c", 1)].into());
}

#[test]
fn a_resting_threads_hit_passes_to_no_other_entry() {
    let removals: [fn(&Named); 3] =
        [|_| {}, |cache| assert!(cache.erase("a", &Request::default()).unwrap()), Named::clear_memory];
    for remove in removals {
        let cache = cache_of(&["a", "b"]);
        let seen = between_hits(&cache, "a", "f", || {
            remove(&cache);
            ["c", "d", "e", "f"].into_iter().for_each(|name| put(&cache, name));
            hits(&cache)
        });
        assert_eq!(seen, [("e", 0), ("f", 0)].into());
        assert_eq!(hits(&cache), [("e", 0), ("f", 1)].into());
    }
}

#[test]
fn clearing_the_counters_forgets_a_resting_threads_hit_but_not_its_time() {
    let cache = cache_of(&["a", "b"]);
    between_hits(&cache, "a", "c", || {
        cache.clear_stats();
        put(&cache, "c");
    });
    assert_eq!(hits(&cache), [("a", 0), ("c", 1)].into());
}

#[test]
fn an_entry_counts_more_hits_than_a_cell_holds() {
    let cache = cache_of(&["hot"]);
    for count in 1..=140_000 {
        hit(&cache, "hot");
        if count % (1 << 16) < 3 {
            assert_eq!(hits(&cache), [("hot", count)].into());
        }
    }
    cache.clear_stats();
    assert_eq!((hits(&cache)["hot"], cache.stats().hits), (0, 0));
}

#[test]
fn runs_of_hits_of_any_length_are_counted_and_ordered() {
    let (cache, mut expected) = (cache_of(&["a", "b"]), BTreeMap::from([("a", 0), ("b", 0)]));
    // Together they wrap each count in the middle of a run.
    for (length, name) in (1..=600).zip(["a", "b"].into_iter().cycle()) {
        (0..length).for_each(|_| hit(&cache, name));
        *expected.get_mut(name).unwrap() += length;
        assert_eq!(hits(&cache), expected);
    }
    put(&cache, "c");
    assert_eq!(hits(&cache), [("b", expected["b"]), ("c", 0)].into());
}

#[test]
fn so_many_hits_pass_to_no_other_entry() {
    let cache = cache_of(&["hot"]);
    (0..70_000).for_each(|_| hit(&cache, "hot"));
    for name in ["a", "b", "c"] {
        put(&cache, name);
        hit(&cache, name);
        assert_eq!(hits(&cache), [(name, 1)].into());
    }
}

#[test]
fn entries_that_leave_right_after_a_hit_keep_counts_of_their_own() {
    let cache = cache_of(&["a"]);
    for name in ["b", "c", "d"].into_iter().cycle().take(100) {
        put(&cache, name);
        assert_eq!(hits(&cache), [(name, 0)].into());
        hit(&cache, name);
    }
}

/// Enough that insertions may go unannounced to other threads.
const MANY: usize = 256;

fn put_numbers(cache: &Cache<usize>, numbers: Range<usize>) {
    numbers.for_each(|number| _ = cache.put(&number.to_string(), &Request::default(), number).unwrap());
}

fn hits_on(cache: &Cache<usize>, number: usize) -> Option<u64> {
    cache.entries(None).unwrap().iter().find(|entry| *entry.value == number).map(|entry| entry.hits)
}

#[test]
fn another_threads_hit_spares_its_entry_for_a_whole_turnover_within_a_32nd() {
    // The other thread's clock falls far behind, and then may run far ahead.
    for (earlier_hits, next) in [0, 10 * MANY].into_iter().flat_map(|hits| (0..20).map(move |n| (hits, 4 * MANY + n))) {
        let (cache, target) = (with_room(MANY), next - MANY / 2);
        let hit = |number: usize| _ = cache.get(&number.to_string(), &Request::default()).unwrap().unwrap();
        let step = Barrier::new(2);
        put_numbers(&cache, 0..MANY);
        thread::scope(|scope| {
            scope.spawn(|| {
                hit(0);
                step.wait();
                step.wait();
                (0..=earlier_hits).for_each(|_| hit(target));
            });
            step.wait();
            put_numbers(&cache, MANY..next);
            step.wait();
        });
        let (spared_until, gone_by) = (next + MANY - 1 - MANY / 32, next + MANY + MANY / 32);
        put_numbers(&cache, next..spared_until);
        assert_eq!(hits_on(&cache, target), Some(earlier_hits as u64 + 1), "after {next}");
        put_numbers(&cache, spared_until..gone_by);
        assert_eq!(hits_on(&cache, target), None, "after {next} and {earlier_hits} hits");
    }
}

#[test]
fn used_and_unused_entries_pass_no_hits_to_those_that_follow() {
    let (cache, mut random) = (with_room(MANY), fastrand::Rng::with_seed(1));
    let mut expected = Vec::new();
    for number in 0..20 * MANY {
        put_numbers(&cache, number..number + 1);
        expected.push(random.u64(..4).saturating_sub(1));
        (0..expected[number]).for_each(|_| _ = cache.get(&number.to_string(), &Request::default()).unwrap().unwrap());
        assert_eq!(hits_on(&cache, number), Some(expected[number]));
    }
    assert!(cache.entries(None).unwrap().iter().all(|entry| entry.hits == expected[*entry.value]));
}
