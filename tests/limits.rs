//! Depth, size and unwinding: each ends in a value or an error, never in an abort or a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, mpsc};
use std::thread;

use kilncache::{Acquired, Cache, ErrorKind, Executor, Job, Options, Owner, Request, UNLIMITED};

#[test]
fn a_chain_of_owners_ends_without_overflowing_the_stack() {
    let mut options = Options::default();
    options.max_entries = UNLIMITED;
    let cache = Cache::<Owner>::new(options);
    let first = (0..100_000).fold(cache.new_owner(None), |next, _| {
        let owner = cache.new_owner(None);
        let (mut request, owners) = (Request::default(), [owner.id()]);
        request.owners = &owners;
        cache.put("next", &request, next).unwrap();
        owner
    });
    assert_eq!(cache.stats().entries, 100_000);
    drop(first);
    assert_eq!(cache.stats().entries, 0);
}

#[test]
fn a_waiter_that_unwinds_strands_nobody() {
    for is_offered_the_build in [false, true] {
        let (cache, step) = (Cache::<u8>::new(Options::default()), Barrier::new(2));
        let Ok(Acquired::Miss(ticket)) = cache.acquire("k", &Request::default()) else { panic!("a hit") };
        let mut ticket = Some(ticket);
        thread::scope(|scope| {
            scope.spawn(|| {
                let cancelled = || {
                    step.wait();
                    step.wait();
                    panic!("in the host's callback")
                };
                let mut request = Request::default();
                request.cancelled = Some(&cancelled);
                assert!(catch_unwind(AssertUnwindSafe(|| cache.acquire("k", &request))).is_err());
            });
            step.wait();
            drop(ticket.take_if(|_| is_offered_the_build));
            step.wait();
        });
        drop(ticket);
        let mut request = Request::default();
        request.no_wait = true;
        assert_eq!(*cache.get_or_create("k", &request, || Ok::<_, kilncache::Error>(7)).unwrap(), 7);
    }
}

#[test]
fn a_lookup_past_the_limit_of_the_queue_is_refused_at_once() {
    let ((tasks, _never_run), (outcomes, told)) = (mpsc::channel(), mpsc::channel());
    let mut options = Options::default();
    options.executor = Some(Executor::new(move |task| tasks.send(task).unwrap()));
    let cache = Cache::<u8>::new(options);
    let start = |key: u32, job| cache.get_or_start(&key.to_le_bytes()[..], &Request::default(), || job).unwrap();
    let heard = |outcomes: mpsc::Sender<_>| Job::default().done(move |outcome| outcomes.send(outcome.err()).unwrap());
    (1..250_000).for_each(|key| assert!(start(key, Job::default()).is_none()));

    start(0, heard(outcomes.clone()));
    assert!(told.try_recv().is_err());
    start(250_000, heard(outcomes));
    let refusal = told.try_recv().unwrap().unwrap();
    assert!(refusal.kind() == ErrorKind::LimitExceeded && refusal.to_string().contains("250000"));
}
