//! Several processes on two machines share a bucket, while a seed decides who goes next and what goes wrong.
//!
//! The caches, their tiers and the leases are the real ones. `make simulate` runs many seeds, or replays one.

mod caller;
mod keys;
mod ledger;
mod scenes;
mod value;
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use caller::Caller;
use keys::{GUARDED, JUDGED, scope};
use ledger::Ledger;
use value::{Kernel, Kernels};
use world::{Bug, Link, Weather, World};

use super::{Cache, Options};
use crate::log;
use crate::store::simulated::{Flawless, Network, Place};
use crate::store::{Store, StoreOptions};
use crate::sys::schedule::Schedule;
use crate::workers::Executor;

fn new_cache(
    world: &Arc<World>,
    process: usize,
    places: &[Arc<Place>],
    link: Option<Link>,
    options: Options,
) -> Arc<Cache<Kernel>> {
    let schedule = Arc::clone(&world.schedule);
    let executor = Some(Executor::new(move |task| schedule.spawn(|| task.run())));
    let options = Options { name: scope().name, compat: scope().compat, executor, ..options };
    let cache = Cache::with_value_type(options, Kernels(Arc::clone(world)));
    // Without a link it only inspects.
    let read_only = link.is_none();
    let network = link.map_or(Arc::new(Flawless) as Arc<dyn Network>, |link| Arc::new(link));
    for place in places {
        let options =
            StoreOptions { read_only, compress: Some(false), peer_wait: Duration::from_secs(60), ..Default::default() };
        cache.attach(&Store::new(place.open(process, Arc::clone(&network)), options, Vec::new())).unwrap();
    }
    Arc::new(cache)
}

fn draw_places(world: &World) -> Vec<Arc<Place>> {
    let [bucket, directory] = [0, 1 + world.below(2) as usize].map(|at| Arc::clone(&world.places[at]));
    match world.below(4) {
        0 => vec![bucket],
        1 if world.weather != Weather::Calm => vec![directory],
        _ => vec![directory, bucket],
    }
}

/// The last of its threads frees the cache.
fn start_process(world: &Arc<World>, process: usize, places: &[Arc<Place>]) {
    let options = Options {
        max_entries: world.below(3),
        write_behind_bytes: [0, 0, 300, 1 << 20][world.below(4) as usize],
        max_threads: 1 + world.below(2) as usize,
        ..Options::default()
    };
    world.ledger.open().tell(process, format_args!("writes behind {} bytes", options.write_behind_bytes));
    let cache = new_cache(world, process, places, Some(Link { world: Arc::clone(world), process }), options);
    if world.one_in(6) {
        cache.prefetch_last_run("job").unwrap();
    }
    for _ in 0..=world.below(3) {
        let mut caller =
            Caller { world: Arc::clone(world), process, cache: Arc::clone(&cache), places: places.into(), held: None };
        world.schedule.spawn(move || {
            for _ in 0..=caller.world.below(8) {
                caller.world.schedule.dawdle();
                caller.call();
            }
        });
    }
}

/// What is wrong with the run, if anything, and its story, if that is asked for.
fn simulate(seed: u64, bug: Option<Bug>, tells_story: bool) -> (Option<String>, Vec<String>) {
    // The warnings about the stores are expected.
    log::set_handler(Some(Arc::new(|_, _| {})));
    let (schedule, ledger) = (Schedule::new(seed), Ledger::default());
    ledger.open().story = tells_story.then(Vec::new);
    let below = |limit: u64| schedule.random() % limit;
    let weather = [Weather::Calm, Weather::Fair, Weather::Fair, Weather::Foul(40), Weather::Foul(10), Weather::Foul(3)];
    let first_key = below(u64::from(JUDGED) + 1) as u8;
    let world = Arc::new(World {
        weather: weather[below(6) as usize],
        keys: first_key..(first_key + 1 + below(3) as u8 / 2).min(JUDGED + 1),
        places: [Place::new("bucket", true), Place::new("disk 1", false), Place::new("disk 2", false)],
        schedule: Arc::clone(&schedule),
        ledger: ledger.clone(),
        bug,
        habits: (0..1 << (1 + below(4))).map(|_| schedule.random()).collect(),
    });
    let processes: Vec<_> = (0..=below(4)).map(|_| draw_places(&world)).collect();

    let (own, all) = (Arc::clone(&world), processes.clone());
    let work = move || all.iter().enumerate().for_each(|(process, places)| start_process(&own, process, places));
    // What a process without faults has removed is gone for its successor too.
    let own = Arc::clone(&world);
    let inspect = move || {
        own.ledger.open().is_inspecting = true;
        for (process, places) in processes.into_iter().enumerate() {
            // Dropping a cache flushes it.
            let now = own.ledger.open().tick();
            own.ledger.open().check_flush(process, now, &places);
            if !own.ledger.open().has_had_faults(process) {
                let cache = new_cache(&own, process, &places, None, Options::default());
                Caller { world: Arc::clone(&own), process, cache, places, held: None }.inspect();
            }
        }
    };
    let failure = schedule.run(work).and_then(|()| schedule.run(inspect)).err();

    let mut ledger = ledger.open();
    ledger.complaint = ledger.complaint.take().or(failure.map(Into::into));
    ledger.check_end(&world.places);
    (0..GUARDED).filter(|_| world.weather == Weather::Calm).for_each(|key| ledger.check_built_once(key));
    (ledger.complaint.take(), ledger.story.take().unwrap_or_default())
}

/// `SEEDS=7` is one seed, and `SEEDS=0..1000` a range.
fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..3000 };
    let number = |text: &str| text.trim().parse().expect("SEEDS is a number, or a range such as 0..1000");
    seeds.split_once("..").map_or_else(|| number(&seeds)..number(&seeds) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn every_schedule_keeps_every_promise() {
    let failed = seeds().filter(|&seed| simulate(seed, None, false).0.is_some());
    let mut failures: Vec<_> = failed.take(100).map(|seed| (seed, simulate(seed, None, true))).collect();
    failures.sort_by_key(|(_, (_, story))| story.len());
    for (seed, (complaint, story)) in failures.iter().take(8) {
        println!("{}\n{}\nReplay: make simulate SEEDS={seed}\n", story.join("\n"), complaint.as_ref().unwrap());
    }
    assert!(failures.is_empty(), "{} seeds fail, and the shortest runs are above", failures.len());
}

#[test]
fn a_seed_replays_its_run() {
    let story = |seed| simulate(seed, None, true).1;
    (0..200).for_each(|seed| assert_eq!(story(seed), story(seed), "seed {seed}"));
    assert_ne!(story(0), story(1));
}

#[test]
fn each_check_notices_a_planted_bug() {
    for (bug, expected) in [
        (Bug::LoadsAnotherValue, "a wrong value"),
        (Bug::ErasesNothing, "a stale value"),
        (Bug::PutsNothing, "a build beat a put"),
        (Bug::LosesTickets, "a call never ends"),
        (Bug::LeaksValues, "a value was not destroyed once: Some(0)"),
        (Bug::DestroysValuesInUse, "a value was not destroyed once: Some(2)"),
        (Bug::StoresNothing, "a flush lost a value"),
        (Bug::ListsNothing, "a flush lost a value"),
        (Bug::KeepsClaims, "a claim is left"),
        (Bug::ClaimsNothing, "a key was built again"),
    ] {
        let mut complaints = (0..300).filter_map(|seed| simulate(seed, Some(bug), false).0);
        assert!(complaints.any(|complaint| complaint.starts_with(expected)), "{bug:?} goes unnoticed");
    }
}
