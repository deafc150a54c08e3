//! A lease in a bucket: a small object that only conditional writes change.
//!
//! Its holder rewrites it to show that it lives. A waiter that sees it unchanged for a whole term, by its own clock, takes it
//! over. It reads `<token> <term in ms> <renewals>`, or `futile:<token>`.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusty_s3::Method;

use super::super::Access;
use super::super::lease::{self, Lease};
use super::client::{Answer, Client, Request, WRITE_INTERVAL};
use crate::store::backend::Attempt;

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
        Self { client, object, token: lease::new_token(), renewals: 0, etag: None, seen: None, refused: None }
    }

    /// Writes the object, if it still has `self.etag`, or for `None` does not exist.
    fn write(&mut self, access: Access, text: &str) -> io::Result<Attempt> {
        let header = Some(self.etag.as_deref().map_or(("if-none-match", "*"), |etag| ("if-match", etag)));
        let (body, is_race) = (text.as_bytes(), access == Access::Write);
        let request = Request { access, header, body, is_race, ..Request::new(Method::Put, &self.object) };
        Ok(match self.client.send(&request)? {
            Answer::Done { etag: Some(etag), .. } => {
                self.etag = Some(etag);
                Attempt::Won
            }
            Answer::NoSuchObject | Answer::ConditionFailed => Attempt::Taken,
            Answer::Done { .. } | Answer::Unconditional => Attempt::Futile,
        })
    }

    fn write_own(&mut self, access: Access) -> io::Result<Attempt> {
        self.renewals += 1;
        self.write(access, &format!("{} {} {}", self.token, self.client.policy.lease.as_millis(), self.renewals))
    }

    /// Tries for a lease that is free. If that keeps failing and nobody else gets it either, there is nobody to wait for.
    fn race(&mut self) -> io::Result<Attempt> {
        let attempt = match self.write_own(Access::Write) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Attempt::Taken,
            attempt => attempt?,
        };
        let refused_for = self.refused.get_or_insert_with(|| (self.etag.clone(), Instant::now())).1.elapsed();
        Ok(if attempt == Attempt::Taken && refused_for > 3 * WRITE_INTERVAL { Attempt::Futile } else { attempt })
    }

    /// Also takes up its `etag`.
    fn read(&mut self, access: Access) -> io::Result<Option<Vec<u8>>> {
        let found = self.client.send(&Request { access, limit: 256, ..Request::new(Method::Get, &self.object) })?;
        let (text, etag) = if let Answer::Done { body, etag } = found { (Some(body), etag) } else { (None, None) };
        self.refused.take_if(|(refused, _)| *refused != etag);
        self.etag = etag;
        Ok(text)
    }

    fn is_still_held(&mut self, access: Access) -> io::Result<bool> {
        let is_own = self.read(access)?.is_some_and(|text| self.is_own(&text));
        self.etag.take_if(|_| !is_own);
        Ok(is_own)
    }

    fn is_own(&self, text: &[u8]) -> bool {
        text.starts_with(self.token.as_bytes())
    }
}

impl Lease for ObjectLease {
    fn take(&mut self) -> io::Result<Attempt> {
        let Some(text) = self.read(Access::Read)? else { return self.race() };
        if text.starts_with(b"futile") && self.seen.is_some() {
            return Ok(Attempt::Futile);
        }
        // What names no term is free: a lease given up as futile, or a damaged one.
        let term = String::from_utf8_lossy(&text)
            .split(' ')
            .nth(1)
            .and_then(|term| term.parse().ok())
            .map(Duration::from_millis);
        let is_own = self.is_own(&text);
        self.seen.take_if(|(seen, _)| *seen != text);
        let unchanged_for = self.seen.get_or_insert((text, Instant::now())).1.elapsed();
        if is_own || term.is_none_or(|term| unchanged_for > term) { self.race() } else { Ok(Attempt::Taken) }
    }

    fn renew(&mut self) -> io::Result<bool> {
        if self.etag.is_some() && self.write_own(Access::Renewal)? == Attempt::Won {
            return Ok(true);
        }
        // A write of ours may have taken effect without its answer arriving.
        Ok(self.is_still_held(Access::Renewal)? && self.write_own(Access::Renewal)? == Attempt::Won)
    }

    /// Looks first, because some endpoints ignore the condition of a delete.
    fn release(&mut self, is_futile: bool) -> io::Result<()> {
        match self.is_still_held(Access::Upkeep)? {
            true if is_futile => self.write(Access::Upkeep, &format!("futile:{}", self.token)).map(drop),
            true => super::delete(&self.client, &self.object, self.etag.as_deref()).map(drop),
            false => Ok(()),
        }
    }
}
