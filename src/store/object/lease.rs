//! A lease in a bucket: a small object that only conditional writes change.
//!
//! Its holder rewrites it to show that it lives. A waiter that sees it unchanged for a whole term, by its own clock, takes it
//! over. It reads `<token> <term in ms> <renewals>`, or `<NOTHING_STORED>:<token>`.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::request::{Answer, Condition, Reply, Request, Server, WRITE_INTERVAL};
use crate::deadline::Deadline;
use crate::store::backend::{Attempt, Lease, Waiters};
use crate::store::net::{Access, NOTHING_STORED, new_token};
use crate::sys::clock;

pub struct ObjectLease {
    server: Arc<dyn Server>,
    object: String,
    term: Duration,
    /// Set once the server has shown that it cannot keep a lease.
    is_unsupported: Arc<AtomicBool>,
    token: String,
    renewals: u64,
    /// Of this party's last read or write.
    version: Option<String>,
    /// When this holder's last write was sent, unless a later one failed.
    written_at: Option<Instant>,
    /// What another holder has written, and since when.
    seen: Option<(Vec<u8>, Instant)>,
    /// The `version` of a free lease that this party has failed to take, and since when.
    refused: Option<(Option<String>, Instant)>,
}

/// The term, and the count of renewals.
pub fn parse(text: &[u8]) -> Option<(Duration, u32)> {
    let mut words = str::from_utf8(text).ok()?.split(' ').skip(1);
    Some((Duration::from_millis(words.next()?.parse().ok()?), words.next()?.parse().ok()?))
}

impl ObjectLease {
    pub fn new(server: Arc<dyn Server>, object: String, term: Duration, is_unsupported: Arc<AtomicBool>) -> Self {
        let (renewals, version, written_at, seen, refused) = Default::default();
        Self { server, object, term, is_unsupported, token: new_token(), renewals, version, written_at, seen, refused }
    }

    /// Writes the object, if it still has `self.version`, or for `None` does not exist.
    fn write(&mut self, access: Access, text: &str, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let condition = Some(self.version.as_deref().map_or(Condition::Absent, Condition::Version));
        let (body, is_race, sent_at) = (text.as_bytes(), access == Access::Write, clock::now());
        let request = Request { access, condition, body, is_race, ..Request::new("PUT", &self.object) };
        self.written_at = None;
        Ok(match self.server.send(&request, deadline)? {
            Answer::Done(Reply { version: version @ Some(_), .. }) => {
                (self.version, self.written_at) = (version, Some(sent_at));
                Attempt::Acquired
            }
            // As nginx does, which also ignores the condition.
            Answer::Done(_) => {
                self.is_unsupported.store(true, Relaxed);
                _ = self.server.delete(&self.object, None, deadline);
                Attempt::BuildAnyway
            }
            Answer::NoSuchObject | Answer::ConditionFailed => Attempt::HeldElsewhere,
            Answer::Unsupported => Attempt::BuildAnyway,
        })
    }

    fn write_own(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<Attempt> {
        self.renewals += 1;
        self.write(access, &format!("{} {} {}", self.token, self.term.as_millis(), self.renewals), deadline)
    }

    /// Tries for a lease that is free. If that keeps failing and nobody else gets it either, there is nobody to wait for.
    fn race(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        self.renewals = 0;
        let attempt = match self.write_own(Access::Write, deadline) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Attempt::HeldElsewhere,
            attempt => attempt?,
        };
        let &mut (_, since) = self.refused.get_or_insert_with(|| (self.version.clone(), clock::now()));
        let is_futile = attempt == Attempt::HeldElsewhere && clock::since(since) > 3 * WRITE_INTERVAL;
        Ok(if is_futile { Attempt::BuildAnyway } else { attempt })
    }

    /// Also takes up its `version`.
    fn read(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        let found = self.server.send(&Request { access, limit: 256, ..Request::new("GET", &self.object) }, deadline)?;
        let (text, version) = found.done().map_or((None, None), |reply| (Some(reply.body), reply.version));
        self.refused.take_if(|(refused, _)| *refused != version);
        self.version = version;
        Ok(text)
    }

    fn is_still_held(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<bool> {
        let is_own = self.read(access, deadline)?.is_some_and(|text| self.is_own(&text));
        self.version.take_if(|_| !is_own);
        Ok(is_own)
    }

    fn is_own(&self, text: &[u8]) -> bool {
        text.starts_with(self.token.as_bytes())
    }
}

impl Lease for ObjectLease {
    /// A newcomer writes first, since most leases are free. A waiter only reads.
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let is_newcomer = self.seen.is_none() && self.refused.is_none();
        if is_newcomer && let attempt @ (Attempt::Acquired | Attempt::BuildAnyway) = self.race(deadline)? {
            return Ok(attempt);
        }
        let Some(text) = self.read(Access::Read, deadline)? else {
            return if self.seen.take().is_some() || is_newcomer { Ok(Attempt::Released) } else { self.race(deadline) };
        };
        if text.starts_with(NOTHING_STORED.as_bytes()) && self.seen.is_some() {
            return Ok(Attempt::BuildAnyway);
        }
        // What names no term is free: a lease whose holder stored nothing, or a damaged one.
        let (term, is_own) = (parse(&text).map(|(term, _)| term), self.is_own(&text));
        self.seen.take_if(|(seen, _)| *seen != text);
        let unchanged_for = clock::since(self.seen.get_or_insert((text, clock::now())).1);
        if is_own || term.is_none_or(|term| unchanged_for > term) {
            self.race(deadline)
        } else {
            Ok(Attempt::HeldElsewhere)
        }
    }

    fn renew(&mut self, deadline: Deadline<'_>) -> io::Result<bool> {
        if self.version.is_some() && self.write_own(Access::Renewal, deadline)? == Attempt::Acquired {
            return Ok(true);
        }
        // A write of ours may have taken effect without its answer arriving.
        Ok(self.is_still_held(Access::Renewal, deadline)?
            && self.write_own(Access::Renewal, deadline)? == Attempt::Acquired)
    }

    /// Looks first if another may have taken it over, because some servers ignore the condition of a delete.
    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        let is_fresh = self.written_at.is_some_and(|sent| clock::since(sent) < self.term / 2);
        match is_fresh || self.is_still_held(Access::Upkeep, deadline)? {
            true if waiters == Waiters::AllBuild => {
                self.write(Access::Upkeep, &format!("{NOTHING_STORED}:{}", self.token), deadline).map(drop)
            }
            true => self.server.delete(&self.object, self.version.as_deref(), deadline).map(drop),
            false => Ok(()),
        }
    }

    fn is_slow_to_release(&self) -> bool {
        true
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn is_on_server(&self) -> bool {
        true
    }

    /// It is renewed thrice a term.
    fn held_for(&self) -> Duration {
        let (term, writes) = self.seen.as_ref().and_then(|(text, _)| parse(text)).unwrap_or_default();
        (term / 3).saturating_mul(writes.saturating_sub(1))
    }

    fn term(&self) -> Option<Duration> {
        Some(self.term)
    }
}
