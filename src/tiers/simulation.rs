//! Ten thousand ranks ask for one key at one moment, on a simulated clock. Requests take no time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::findings::Findings;
use super::reading::Reading;
use super::search::{Search, Step};
use super::stack::Tiers;
use super::upload::{Built, Upload};
use crate::deadline::Deadline;
use crate::dependencies::Surroundings;
use crate::intent::{Aim, Intent};
use crate::key::{Hashed, Key, KeyKind, OwnedKey};
use crate::store::simulated::{Flawless, Place, TERM};
use crate::store::{Scope, Store, StoreOptions};
use crate::sys::schedule::SIMULATED;

const RANKS_A_MACHINE: usize = 8;

#[derive(Debug)]
struct Outcome {
    builds: usize,
    /// The bucket's requests in each second of the build.
    requests: Vec<usize>,
    /// From the end of the build until the last rank has the entry.
    lateness: Duration,
}

/// `waiters` is what the ranks are told of their number.
fn simulate(ranks: usize, waiters: u32, build_time: Duration) -> Outcome {
    let (start, key, bucket) =
        (Instant::now(), Hashed { key: Key::new(KeyKind::RAW, b"step"), hash: 0 }, Place::new("bucket", true));
    let machines: Vec<_> = (0..ranks.div_ceil(RANKS_A_MACHINE)).map(|_| Place::new("disk", false)).collect();
    // So that no rank warns of its wait.
    let patient = StoreOptions { peer_wait: Duration::from_secs(86_400), ..Default::default() };
    let new_rank = |rank: usize| {
        let tiers = Tiers::new(Scope::new("simulation", "1"));
        [&machines[rank / RANKS_A_MACHINE], &bucket].iter().for_each(|place| {
            tiers.attach(&Store::new(place.open(rank, Arc::new(Flawless)), patient.clone(), Vec::new()), false)
        });
        tiers
    };
    let caches: Vec<_> = (0..ranks).map(new_rank).collect();
    let mut searches: Vec<_> = caches
        .iter()
        .map(|tiers| {
            let reading = Reading::new(
                tiers,
                tiers.stores().unwrap(),
                key,
                Surroundings::default(),
                Findings::default(),
                Deadline::NEVER,
            );
            Some(Search::new(reading, Intent { aim: Aim::Build, ..Intent::default() }))
        })
        .collect();
    searches.iter_mut().flatten().for_each(|search| search.waiters = Some(waiters));

    let mut due: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((start, rank))).collect();
    let (mut builders, mut builds, mut last) = (Vec::new(), 0, start);
    // A rank that waits for its machine's lock sleeps until a rank beside it has finished, as if it polled very often.
    let mut asleep = vec![Vec::new(); machines.len()];
    while let Some(Reverse((now, rank))) = due.pop() {
        SIMULATED.set(Some(now));
        let (machine, asked) = (rank / RANKS_A_MACHINE, bucket.requests(<[_]>::len));
        match searches[rank].as_mut().map(|search| search.step().unwrap()) {
            Some(Step::Wait(_)) if bucket.requests(<[_]>::len) == asked => asleep[machine].push(rank),
            Some(Step::Wait(pause)) => due.push(Reverse((now + pause, rank))),
            Some(Step::Missing) => {
                builders.push((rank, now + build_time, searches[rank].take().unwrap().finish().0));
                builds += 1;
                due.push(Reverse((now + build_time.min(TERM / 3), rank)));
            }
            Some(Step::Found(mut stored)) => {
                searches[rank].take().unwrap().fill_earlier_stores(&mut stored, || true);
                due.extend(asleep[machine].drain(..).map(|other| Reverse((now, other))));
                last = now;
            }
            None => match builders.extract_if(.., |(builder, end, _)| *builder == rank && *end <= now).next() {
                None => {
                    bucket.renew();
                    due.push(Reverse((
                        (now + TERM / 3).min(start + build_time).max(now + Duration::from_millis(1)),
                        rank,
                    )));
                }
                Some((_, _, claims)) => {
                    let built =
                        Built { key: key.key, build_ns: 1, version: 1, dependencies: &[], is_worth_storing: true };
                    let upload = Upload::begin(
                        &caches[rank],
                        caches[rank].stores().unwrap(),
                        OwnedKey::new(key).unwrap(),
                        Findings::default(),
                        false,
                    );
                    upload.run(&caches[rank], &built, |_| Ok(()), claims, Deadline::NEVER).unwrap();
                    due.extend(asleep[machine].drain(..).map(|other| Reverse((now, other))));
                }
            },
        }
    }
    assert!(searches.iter().all(Option::is_none));
    let mut requests = vec![0; build_time.as_secs_f64().ceil() as usize];
    for &at in bucket.requests(<[_]>::to_vec).iter().filter(|&&at| at < start + build_time) {
        requests[(at - start).as_secs() as usize] += 1;
    }
    Outcome { builds, requests, lateness: last - (start + build_time) }
}

fn report(name: &str, Outcome { requests, lateness, .. }: &Outcome) {
    let mean = |seconds: &[usize]| seconds.iter().sum::<usize>() / seconds.len();
    let (first, most, later, last) =
        (requests[0], requests[1..].iter().max().unwrap(), mean(&requests[1..]), mean(&requests[50..]));
    println!("{name}: first second {first}, then at most {most}, mean {later}, last 10 s {last}; {lateness:.1?} late");
}

#[test]
fn ten_thousand_ranks_build_once_and_send_under_500_requests_a_second() {
    let outcome = simulate(10_000, 1250, Duration::from_secs(60));
    report("10,000 ranks", &outcome);
    assert_eq!(outcome.builds, 1);
    assert!(outcome.requests[1..].iter().all(|&count| count < 500), "{outcome:?}");
    assert!(outcome.lateness <= Duration::from_secs(15));
}

#[test]
fn ranks_that_do_not_know_their_number_build_once_too() {
    let outcome = simulate(10_000, 1, Duration::from_secs(60));
    report("10,000 ranks, not told so", &outcome);
    assert_eq!(outcome.builds, 1);
    assert!(outcome.lateness < Duration::from_secs(3));
}

#[test]
fn a_short_build_is_noticed_soon() {
    for (ranks, most) in [(64, 0.1), (10_000, 4.3)] {
        let outcome = simulate(ranks, (ranks / RANKS_A_MACHINE) as u32, Duration::from_millis(200));
        assert!(outcome.builds == 1 && outcome.lateness.as_secs_f64() < most, "{outcome:?}");
    }
}
