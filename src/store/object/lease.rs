//! A lease in a bucket: a small object that only conditional writes change.
//!
//! Its holder rewrites it to show that it lives. A waiter that sees it unchanged for a whole term, by its own clock, takes it
//! over. It reads `<token> <term in ms> <renewals>`, or `<NOTHING_STORED>:<token>`.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusty_s3::Method;

use super::client::{Answer, Client, Request, WRITE_INTERVAL};
use crate::deadline::Deadline;
use crate::store::backend::{Attempt, Lease, Waiters};
use crate::store::net::{Access, NOTHING_STORED, new_token};

pub struct ObjectLease {
    client: Arc<Client>,
    object: String,
    token: String,
    renewals: u64,
    /// Of this holder's last write.
    etag: Option<String>,
    /// What another holder has written, and since when.
    seen: Option<(Vec<u8>, Instant)>,
    /// The `etag` of a free lease that this party has failed to take, and since when.
    refused: Option<(Option<String>, Instant)>,
}

impl ObjectLease {
    pub fn new(client: Arc<Client>, object: String) -> Self {
        Self { client, object, token: new_token(), renewals: 0, etag: None, seen: None, refused: None }
    }

    /// Writes the object, if it still has `self.etag`, or for `None` does not exist.
    fn write(&mut self, access: Access, text: &str, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let header = Some(self.etag.as_deref().map_or(("if-none-match", "*"), |etag| ("if-match", etag)));
        let (body, is_race) = (text.as_bytes(), access == Access::Write);
        let request = Request { access, header, body, is_race, ..Request::new(Method::Put, &self.object) };
        Ok(match self.client.send(&request, deadline)? {
            Answer::Done { etag: Some(etag), .. } => {
                self.etag = Some(etag);
                Attempt::Acquired
            }
            Answer::NoSuchObject | Answer::ConditionFailed => Attempt::HeldElsewhere,
            Answer::Done { .. } | Answer::Unconditional => Attempt::BuildAnyway,
        })
    }

    fn write_own(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<Attempt> {
        self.renewals += 1;
        self.write(
            access,
            &format!("{} {} {}", self.token, self.client.policy.lease.as_millis(), self.renewals),
            deadline,
        )
    }

    /// Tries for a lease that is free. If that keeps failing and nobody else gets it either, there is nobody to wait for.
    fn race(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let attempt = match self.write_own(Access::Write, deadline) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Attempt::HeldElsewhere,
            attempt => attempt?,
        };
        let refused_for = self.refused.get_or_insert_with(|| (self.etag.clone(), Instant::now())).1.elapsed();
        Ok(if attempt == Attempt::HeldElsewhere && refused_for > 3 * WRITE_INTERVAL {
            Attempt::BuildAnyway
        } else {
            attempt
        })
    }

    /// Also takes up its `etag`.
    fn read(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        let found =
            self.client.send(&Request { access, limit: 256, ..Request::new(Method::Get, &self.object) }, deadline)?;
        let (text, etag) = if let Answer::Done { body, etag } = found { (Some(body), etag) } else { (None, None) };
        self.refused.take_if(|(refused, _)| *refused != etag);
        self.etag = etag;
        Ok(text)
    }

    fn is_still_held(&mut self, access: Access, deadline: Deadline<'_>) -> io::Result<bool> {
        let is_own = self.read(access, deadline)?.is_some_and(|text| self.is_own(&text));
        self.etag.take_if(|_| !is_own);
        Ok(is_own)
    }

    fn is_own(&self, text: &[u8]) -> bool {
        text.starts_with(self.token.as_bytes())
    }
}

impl Lease for ObjectLease {
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let Some(text) = self.read(Access::Read, deadline)? else { return self.race(deadline) };
        if text.starts_with(NOTHING_STORED.as_bytes()) && self.seen.is_some() {
            return Ok(Attempt::BuildAnyway);
        }
        // What names no term is free: a lease whose holder stored nothing, or a damaged one.
        let term = String::from_utf8_lossy(&text)
            .split(' ')
            .nth(1)
            .and_then(|term| term.parse().ok())
            .map(Duration::from_millis);
        let is_own = self.is_own(&text);
        self.seen.take_if(|(seen, _)| *seen != text);
        let unchanged_for = self.seen.get_or_insert((text, Instant::now())).1.elapsed();
        if is_own || term.is_none_or(|term| unchanged_for > term) {
            self.race(deadline)
        } else {
            Ok(Attempt::HeldElsewhere)
        }
    }

    fn renew(&mut self, deadline: Deadline<'_>) -> io::Result<bool> {
        if self.etag.is_some() && self.write_own(Access::Renewal, deadline)? == Attempt::Acquired {
            return Ok(true);
        }
        // A write of ours may have taken effect without its answer arriving.
        Ok(self.is_still_held(Access::Renewal, deadline)?
            && self.write_own(Access::Renewal, deadline)? == Attempt::Acquired)
    }

    /// Looks first, because some endpoints ignore the condition of a delete.
    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        match self.is_still_held(Access::Upkeep, deadline)? {
            true if waiters == Waiters::AllBuild => {
                self.write(Access::Upkeep, &format!("{NOTHING_STORED}:{}", self.token), deadline).map(drop)
            }
            true => self.client.delete(&self.object, self.etag.as_deref(), deadline).map(drop),
            false => Ok(()),
        }
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn term(&self) -> Option<Duration> {
        Some(self.client.policy.lease)
    }
}
