//! A cloud's credentials: found at the first request, and again well before they expire.
//!
//! No thread waits for another's search and no lock is held during one, so a `fork` strands nothing.

use std::io;
use std::time::{Duration, Instant};

use reqsign_core::time::Timestamp;
use reqsign_core::{Context, SigningCredential};

use super::runner::{Runner, Trouble, Variables};
use crate::store::net::Timer;
use crate::sys::sync::Mutex;

/// How long to go without credentials, unless the server refuses that.
const ANONYMOUS_FOR: Duration = Duration::from_secs(600);
/// A broker may take this many times a request's timeout. By default that is 15 s, as in Google's own libraries.
const BROKER_TIMEOUTS: u32 = 3;
const BROKER_PAUSE: Duration = Duration::from_millis(200);

/// One cloud's chain of sources.
pub trait Chain: Send + Sync {
    type Credential: SigningCredential;

    /// Says where to put credentials.
    const ADVICE: &str;

    fn find(&self, context: &Context) -> impl Future<Output = reqsign_core::Result<Option<Self::Credential>>>;

    /// Whether the environment says that a server hands out credentials. At a pod's start, that may not be up yet.
    fn has_broker(variables: &Variables) -> bool;

    /// Differs between any two that sign differently.
    fn secret(credential: &Self::Credential) -> String;

    /// Translates the variables that the cloud's own tools read.
    fn prepare(&self, _: &mut Variables) {}
}

pub struct Credentials<C: Chain> {
    chain: C,
    authorities: Option<String>,
    state: Mutex<State<C::Credential>>,
}

struct State<T> {
    variables: Variables,
    current: Option<T>,
    /// Why the last search found none.
    trouble: Option<Trouble>,
    next_search: Instant,
    /// A refusal starts no search before this, so that searches take a small part of the time.
    rests_until: Instant,
}

/// At least half of the time for which it is valid, and at most a day. The library does not tell that time.
fn lifetime(credential: &impl SigningCredential) -> Duration {
    let mut spans = (0..17).rev().map(|power| Duration::from_secs(1 << power));
    spans.find(|&span| credential.is_valid_at(Timestamp::now() + span)).unwrap_or_default()
}

fn in_brackets(trouble: Option<&Trouble>) -> String {
    trouble.map(|trouble| format!(" ({})", trouble.words)).unwrap_or_default()
}

impl<C: Chain> Credentials<C> {
    pub fn new(chain: C, variables: Variables, authorities: Option<String>) -> Self {
        let now = Instant::now();
        let state = State { variables, current: None, trouble: None, next_search: now, rests_until: now };
        Self { chain, authorities, state: Mutex::new(state) }
    }

    /// `None` makes anonymous requests. Fails only if the timer runs out.
    pub fn get(&self, timer: &Timer<'_>) -> io::Result<Option<C::Credential>> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.current.take_if(|current| !current.is_valid_at(Timestamp::now())).is_some() {
            state.next_search = now;
        }
        if now < state.next_search {
            return Ok(state.current.clone());
        }
        // Other threads go on with what is still valid, and so does this one if the search fails.
        let fallback = state.current.clone();
        if let Some(current) = &fallback {
            state.next_search = now + lifetime(current) / 8;
        }
        let variables = state.variables.clone();
        drop(state);
        if fallback.is_none() && C::has_broker(&variables) {
            return timer.aside(BROKER_TIMEOUTS, |patient| self.await_broker(&variables, patient));
        }
        // A source that stalls must leave time for the request itself.
        let brief = timer.within(timer.left()? / if fallback.is_some() { 2 } else { 1 })?;
        self.search(variables, &brief).or_else(|error| fallback.map(Some).ok_or(error))
    }

    fn await_broker(&self, variables: &Variables, timer: &Timer<'_>) -> io::Result<Option<C::Credential>> {
        loop {
            match self.search(variables.clone(), timer) {
                Err(_) if timer.sleep(BROKER_PAUSE).is_ok() => {}
                outcome => return outcome,
            }
        }
    }

    /// After a refusal. Says whether the credentials are new.
    pub fn renew(&self, timer: &Timer<'_>) -> bool {
        let state = self.state.lock();
        let (before, may_search) = (state.current.as_ref().map(C::secret), Instant::now() >= state.rests_until);
        drop(state);
        may_search && self.search(Variables::read(), timer).is_ok_and(|found| found.as_ref().map(C::secret) != before)
    }

    /// Fails with words for the user if there are none.
    pub fn require(&self, timer: &Timer<'_>) -> io::Result<()> {
        self.get(timer)?.map(drop).ok_or_else(|| {
            let trouble = in_brackets(self.state.lock().trouble.as_ref());
            io::Error::other(format!("no credentials were found{trouble}: {}", C::ADVICE))
        })
    }

    /// Fails if a source has not answered, which is not the same as having no credentials.
    fn search(&self, variables: Variables, timer: &Timer<'_>) -> io::Result<Option<C::Credential>> {
        let (runner, started, mut prepared) =
            (Runner::new(self.authorities.clone(), C::has_broker(&variables)), Instant::now(), variables.clone());
        self.chain.prepare(&mut prepared);
        let found = runner.run(self.chain.find(&runner.context(prepared)), Some(timer)).flatten();
        let (found, trouble) = (found.filter(|found| found.is_valid_at(Timestamp::now())), runner.trouble());
        if found.is_none() && (timer.left().is_err() || trouble.as_ref().is_some_and(|trouble| trouble.may_pass)) {
            let words = format!("the source of credentials did not answer in time{}", in_brackets(trouble.as_ref()));
            return Err(io::Error::new(io::ErrorKind::TimedOut, words));
        }
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.rests_until = now + (10 * started.elapsed()).saturating_sub(Duration::from_secs(1));
        state.trouble = trouble;
        match found {
            Some(found) => {
                state.next_search = now + (lifetime(&found) * 3 / 4);
                (state.current, state.variables) = (Some(found), variables);
            }
            None if state.current.is_none() => state.next_search = now + ANONYMOUS_FOR,
            None => {}
        }
        Ok(state.current.clone())
    }
}
