//! Interleavings that few seeds reach. In each, something else happens in the middle of one request.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use crate::cache::tests::Text;
use crate::cache::{Acquired, Cache, Load, Options, Request, Verdict};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::store::format::{self, Holds};
use crate::store::simulated::{Call, Flawless, Network, Place, Service};
use crate::store::{Store, StoreOptions};

type Texts = Arc<Cache<String>>;

/// Picks a request, and runs before that is served.
type Interlude = (fn(&Call<'_>) -> bool, Box<dyn FnOnce() + Send>);

#[derive(Default)]
struct Stage {
    interlude: Mutex<Option<Interlude>>,
    is_down: AtomicBool,
    /// That of the interlude's request.
    loses_answer: AtomicBool,
}

impl Stage {
    fn before(&self, picks: fn(&Call<'_>) -> bool, meanwhile: impl FnOnce() + Send + 'static) {
        *self.interlude.lock().unwrap() = Some((picks, Box::new(meanwhile)));
    }

    fn has_played(&self) -> bool {
        self.interlude.lock().unwrap().is_none()
    }
}

impl Network for Stage {
    fn carry(&self, call: Call<'_>, _: Deadline<'_>, serve: &mut dyn FnMut(Service) -> bool) -> io::Result<()> {
        let interlude = self.interlude.lock().unwrap().take_if(|(picks, _)| !call.is_for_lease() && picks(&call));
        let is_lost = interlude.map(|(_, meanwhile)| meanwhile()).is_some() && self.loses_answer.load(SeqCst);
        let is_served = (!self.is_down.load(SeqCst)).then(|| serve(Service::Proper)).is_some();
        if is_served && !is_lost { Ok(()) } else { Err(io::ErrorKind::ConnectionReset.into()) }
    }
}

/// A cache on a stage, and one of another process, which meets no fault. Neither keeps anything in memory.
fn cast(places: &[&str]) -> (Arc<Stage>, Texts, Texts) {
    let places: Vec<_> = places.iter().map(|&name| Place::new(name, name == "bucket")).collect();
    let new_cache = |process, network: Arc<dyn Network>| {
        let cache = Cache::with_value_type(Options { compat: "1".into(), max_entries: 0, ..Options::default() }, Text);
        let open = |place: &Arc<Place>| place.open(process, Arc::clone(&network));
        let stores = places.iter().map(|place| Store::new(open(place), StoreOptions::default(), Vec::new()));
        stores.for_each(|store| cache.attach(&store).unwrap());
        Arc::new(cache)
    };
    let stage = Arc::new(Stage::default());
    (Arc::clone(&stage), new_cache(0, stage), new_cache(1, Arc::new(Flawless)))
}

fn refresh() -> Request<'static> {
    Request { refresh: true, ..Request::default() }
}

fn get(cache: &Texts) -> Option<String> {
    cache.get("key", &Request::default()).unwrap().map(|value| value.to_string())
}

fn put(cache: &Texts, value: &str, request: &Request<'_>) {
    cache.put("key", request, value.into()).unwrap();
}

/// Takes no other value than this.
fn only(wanted: &str) -> Load<'_> {
    Load::new(move |value: &String| if value == wanted { Verdict::Use } else { Verdict::NotMine })
}

fn put_variant(cache: &Texts, value: &str) {
    put(cache, value, &Request { load: Some(&only(value)), ..Request::default() });
}

fn has_variant(cache: &Texts, value: &str) -> bool {
    cache.get("key", &Request { load: Some(&only(value)), ..Request::default() }).unwrap().is_some()
}

#[test]
fn a_write_that_is_erased_on_its_way_and_loses_its_answer_is_undone() {
    let (stage, cache, peer) = cast(&["bucket"]);
    let own = Arc::clone(&cache);
    stage.before(|call| call.method == "PUT", move || _ = own.erase("key", &Request::default()).unwrap());
    stage.loses_answer.store(true, SeqCst);
    put(&cache, "erased", &Request::default());
    assert_eq!((get(&cache), get(&peer)), (None, None));
}

#[test]
fn what_a_refresh_could_not_see_is_not_loaded_later() {
    let (stage, cache, peer) = cast(&["bucket"]);
    put(&peer, "old", &Request::default());
    stage.is_down.store(true, SeqCst);
    put(&cache, "new", &refresh());
    stage.is_down.store(false, SeqCst);
    assert_eq!(get(&cache), None);
    put(&peer, "newer", &refresh());
    assert_eq!(get(&cache).unwrap(), "newer");
}

#[test]
fn a_lookup_during_a_refresh_does_not_load_an_older_variant() {
    let (stage, cache, peer) = cast(&["disk", "bucket"]);
    put_variant(&peer, "old");
    let own = Arc::clone(&cache);
    stage.before(|call| call.method == "PUT" && call.place.is_bucket, move || assert!(!has_variant(&own, "old")));
    put(&cache, "new", &refresh());
    assert!(stage.has_played() && has_variant(&peer, "new") && !has_variant(&peer, "old"));
}

#[test]
fn a_peer_cannot_fill_the_first_store_from_the_last_during_an_erase() {
    let (stage, cache, peer) = cast(&["disk", "bucket"]);
    put(&cache, "old", &Request::default());
    let reader = Arc::clone(&peer);
    stage.before(|call| call.method == "DELETE" && call.place.is_bucket, move || _ = get(&reader));
    assert!(cache.erase("key", &Request::default()).unwrap() && stage.has_played());
    assert_eq!(get(&peer), None);
}

#[test]
fn an_erase_that_cannot_read_the_manifest_fails() {
    let (stage, cache, _) = cast(&["bucket"]);
    ["first", "second"].into_iter().for_each(|value| put_variant(&cache, value));
    stage.before(|call| call.method == "GET", || {});
    stage.loses_answer.store(true, SeqCst);
    assert!(cache.erase("key", &Request::default()).is_err());
}

#[test]
fn a_first_value_joins_one_that_takes_its_name_a_moment_earlier() {
    let (stage, cache, peer) = cast(&["bucket"]);
    let writer = Arc::clone(&peer);
    stage.before(|call| call.method == "PUT", move || put_variant(&writer, "peer's"));
    put_variant(&cache, "own");
    assert!(has_variant(&peer, "own") && has_variant(&peer, "peer's"));
}

#[test]
fn a_first_manifest_lists_a_value_that_takes_its_name_a_moment_earlier() {
    let (stage, cache, peer) = cast(&["bucket"]);
    let writer = Arc::clone(&peer);
    let is_manifest = |call: &Call<'_>| call.method == "PUT" && format::holds(call.body) == Holds::Manifest;
    stage.before(is_manifest, move || put_variant(&writer, "peer's"));
    let guarded = Request { guard: Some(&|_| true), load: Some(&only("own")), ..Request::default() };
    let Ok(Acquired::Miss(ticket)) = cache.acquire("key", &guarded) else { panic!("the store is empty") };
    ticket.depends_on_guard("any");
    ticket.publish("own".into());
    assert!(peer.get("key", &guarded).unwrap().is_some() && has_variant(&peer, "peer's"));
}

#[test]
fn a_put_for_memory_leaves_a_refresh_to_replace_what_is_stored() {
    let (_, cache, peer) = cast(&["bucket"]);
    put(&cache, "old", &Request::default());
    let build = || {
        put(&cache, "local", &Request { memory_only: true, ..Request::default() });
        Ok::<_, Error>("new".into())
    };
    cache.get_or_create("key", &refresh(), build).unwrap();
    assert_eq!(get(&peer).unwrap(), "new");
}

#[test]
fn a_waiter_is_not_served_a_value_that_was_rejected_while_it_loaded() {
    let (_, cache, _) = cast(&["bucket"]);
    let (broken, waiter) = (cache.put("key", &Request::default(), "broken".into()).unwrap(), Mutex::new(None));
    let load = Load::new(|_: &String| {
        cache.reject(&broken);
        let own = Arc::clone(&cache);
        *waiter.lock().unwrap() = Some(std::thread::spawn(move || get(&own)));
        while cache.stats().waits == 0 {
            std::thread::yield_now();
        }
        Verdict::Use
    });
    cache.get("key", &Request { load: Some(&load), ..Request::default() }).unwrap();
    assert_eq!(waiter.lock().unwrap().take().unwrap().join().unwrap(), None);
}

#[test]
fn a_build_that_was_set_aside_is_stored_beside_a_later_one_for_another_load() {
    let (_, cache, peer) = cast(&["bucket"]);
    let build = |value: &str, meanwhile: &dyn Fn()| {
        let create = || {
            meanwhile();
            Ok::<_, Error>(value.into())
        };
        cache.get_or_create("key", &Request { load: Some(&only(value)), ..Request::default() }, create).unwrap();
    };
    build("first", &|| {
        cache.clear_memory();
        build("second", &|| {});
    });
    assert!(has_variant(&peer, "first") && has_variant(&peer, "second"));
}
