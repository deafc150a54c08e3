//! A lease in Valkey or Redis. Its release is published on a channel with its key's name.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::client::{Client, script};
use crate::deadline::Deadline;
use crate::store::backend::{Attempt, Lease, Waiters};
use crate::store::net::{Access, NOTHING_STORED, Stream, new_token};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Long enough for the waiters of a large job, who seldom poll.
const NOTHING_STORED_LASTS: Duration = Duration::from_secs(60);

/// The arguments: a token, the term, whether the caller has been waiting, and `NOTHING_STORED`. Returns the holder.
const TAKE: &str = "
    local holder = redis.call('GET', KEYS[1])
    if holder and (holder ~= ARGV[4] or ARGV[3] == '1') then return holder end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return ARGV[1]";

/// The arguments: a token, what is to stand in its place, and for how long. A lease that the server has lost
/// counts as the caller's.
const REPLACE: &str = "
    if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
    if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
    if ARGV[2] ~= ARGV[1] then redis.pcall('PUBLISH', KEYS[1], '') end
    return 1";

/// A key that holds its holder's token, and that the server expires.
pub struct KeyLease {
    client: Arc<Client>,
    key: String,
    token: String,
    has_waited: bool,
    subscription: Subscription,
}

enum Subscription {
    NotYet,
    Open(Stream),
    /// It has had its message. A new one is opened after the next attempt.
    Spent,
    /// As for a user without the permission.
    Refused,
}

impl KeyLease {
    pub fn new(client: Arc<Client>, key: String) -> Self {
        Self { client, key, token: new_token(), has_waited: false, subscription: Subscription::NotYet }
    }

    fn replace(&self, access: Access, value: &str, term: Duration, deadline: Deadline<'_>) -> io::Result<bool> {
        let mut command = script(REPLACE, &[&self.key]);
        self.client.run(access, &self.key, command.arg(&self.token).arg(value).arg(term.as_millis() as u64), deadline)
    }
}

impl Lease for KeyLease {
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let mut command = script(TAKE, &[&self.key]);
        command.arg(&self.token).arg(self.client.policy.lease.as_millis() as u64).arg(u8::from(self.has_waited));
        command.arg(NOTHING_STORED);
        let holder: Vec<u8> = self.client.run(Access::Write, &self.key, &command, deadline)?;
        self.has_waited = true;
        if holder == self.token.as_bytes() || matches!(self.subscription, Subscription::Spent) {
            self.subscription = Subscription::NotYet;
        }
        Ok(match &holder[..] {
            token if token == NOTHING_STORED.as_bytes() => Attempt::BuildAnyway,
            token if token == self.token.as_bytes() => Attempt::Acquired,
            _ => Attempt::HeldElsewhere,
        })
    }

    fn renew(&mut self, deadline: Deadline<'_>) -> io::Result<bool> {
        self.replace(Access::Renewal, &self.token, self.client.policy.lease, deadline)
    }

    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        let value = if waiters == Waiters::AllBuild { NOTHING_STORED } else { "" };
        self.replace(Access::Upkeep, value, NOTHING_STORED_LASTS, deadline).map(drop)
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL
    }

    fn is_on_server(&self) -> bool {
        true
    }

    fn was_released(&mut self, deadline: Deadline<'_>) -> Option<bool> {
        if matches!(self.subscription, Subscription::NotYet) {
            self.subscription =
                self.client.subscribe(&self.key, deadline).map_or(Subscription::Refused, Subscription::Open);
        }
        if let Subscription::Open(stream) = &mut self.subscription
            && !stream.resume()
        {
            self.subscription = Subscription::Spent;
        }
        (!matches!(self.subscription, Subscription::Refused))
            .then_some(matches!(self.subscription, Subscription::Spent))
    }

    fn term(&self) -> Option<Duration> {
        Some(self.client.policy.lease)
    }
}
