//! Depth, size and unwinding: each ends in a value or an error, never in an abort or a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::thread;

use kilncache::{Acquired, Cache, Options, Owner, Request, UNLIMITED};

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
