//! Stores in memory, for the simulations. Their leases are the real ones.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::lease::{ObjectLease, parse};
use super::request::{Answer, Condition, Reply, Request, Server};
use crate::deadline::Deadline;
use crate::store::backend::{Attempt, Backend, Lease, Listed, Opened, Visit, Waiters};
use crate::store::{Id, format};
use crate::sys::clock;

pub const TERM: Duration = Duration::from_secs(15);

/// A request, as a [`Network`] sees it.
pub struct Call<'a> {
    pub place: &'a Place,
    pub method: &'static str,
    pub object: &'a str,
    pub body: &'a [u8],
}

impl Call<'_> {
    pub fn is_for_lease(&self) -> bool {
        self.object.ends_with(".lease")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Proper,
    /// A read gets the object as it was before its last change.
    Stale,
    /// A change is acknowledged, and not made.
    Feigned,
}

/// What lies between one process and its stores.
pub trait Network: Send + Sync {
    /// Calls `serve` once if it succeeds, and at most once if it fails. That says whether the request was granted.
    fn carry(&self, call: Call<'_>, deadline: Deadline<'_>, serve: &mut dyn FnMut(Service) -> bool) -> io::Result<()>;
}

/// Takes no time, and never fails.
pub struct Flawless;

impl Network for Flawless {
    fn carry(&self, _: Call<'_>, _: Deadline<'_>, serve: &mut dyn FnMut(Service) -> bool) -> io::Result<()> {
        serve(Service::Proper);
        Ok(())
    }
}

#[derive(Clone)]
struct Object {
    body: Vec<u8>,
    version: usize,
    writer: usize,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Object>,
    former: BTreeMap<String, Option<Object>>,
    requests: Vec<Instant>,
    /// The lease that was acquired last, while it is held.
    held: Option<Arc<Mutex<ObjectLease>>>,
}

/// A bucket, or else a machine's directory.
pub struct Place {
    pub name: String,
    pub is_bucket: bool,
    state: Mutex<State>,
}

impl Place {
    pub fn new(name: &str, is_bucket: bool) -> Arc<Self> {
        Arc::new(Self { name: name.into(), is_bucket, state: Mutex::default() })
    }

    /// A process does not wait for a store's claim that it holds itself, so each process's store has its own name.
    pub fn open(self: &Arc<Self>, process: usize, network: Arc<dyn Network>) -> Opened {
        let connection = Connection { place: Arc::clone(self), process, network };
        Opened { name: format!("{:p} {process}", Arc::as_ptr(self)), backend: Ok(Box::new(connection)) }
    }

    /// Runs `read` on the times at which requests came.
    pub fn requests<R>(&self, read: impl FnOnce(&[Instant]) -> R) -> R {
        read(&self.state.lock().unwrap().requests)
    }

    /// The processes whose leases are still there.
    pub fn claimants(&self) -> Vec<usize> {
        let state = self.state.lock().unwrap();
        let claims =
            state.objects.iter().filter(|(name, lease)| name.ends_with(".lease") && parse(&lease.body).is_some());
        claims.map(|(_, lease)| lease.writer).collect()
    }

    /// A directory's locks end with their process. A bucket's leases have to lapse.
    pub fn bury(&self, process: usize) {
        let objects = &mut self.state.lock().unwrap().objects;
        objects.retain(|name, object| self.is_bucket || !name.ends_with(".lease") || object.writer != process);
    }

    /// In the place of the holder's thread.
    pub fn renew(&self) {
        let held = self.state.lock().unwrap().held.clone();
        assert!(held.is_none_or(|lease| lease.lock().unwrap().renew(Deadline::NEVER).unwrap()));
    }

    fn answer(&self, request: &Request<'_>, writer: usize, service: Service) -> Answer {
        let State { objects, former, requests, .. } = &mut *self.state.lock().unwrap();
        requests.push(clock::now());
        let stale = former.get(request.object).filter(|_| service == Service::Stale);
        let found = stale.cloned().unwrap_or_else(|| objects.get(request.object).cloned());
        let done =
            |body, version: usize| Answer::Done(Reply { body, version: Some(version.to_string()), ..Reply::default() });
        let (name, version) = (request.object.to_owned(), requests.len());
        match (request.method, request.condition, found) {
            _ if service == Service::Feigned => done(Vec::new(), version),
            (_, Some(Condition::Absent), Some(_)) => Answer::ConditionFailed,
            (_, Some(Condition::Version(wanted)), Some(found)) if wanted != found.version.to_string() => {
                Answer::ConditionFailed
            }
            ("PUT", None | Some(Condition::Absent), _) | ("PUT", _, Some(_)) => {
                former
                    .insert(name.clone(), objects.insert(name, Object { body: request.body.into(), version, writer }));
                done(Vec::new(), version)
            }
            ("LIST", ..) => done(objects.keys().flat_map(|name| name.bytes().chain([b'\n'])).collect(), version),
            (_, _, None) => Answer::NoSuchObject,
            ("DELETE", ..) => {
                former.insert(name, objects.remove(request.object));
                done(Vec::new(), version)
            }
            (_, _, Some(found)) => done(found.body, found.version),
        }
    }
}

#[derive(Clone)]
struct Connection {
    place: Arc<Place>,
    process: usize,
    network: Arc<dyn Network>,
}

impl Connection {
    fn read(&self, method: &'static str, object: &str, deadline: Deadline<'_>) -> io::Result<Option<Reply>> {
        Ok(self.send(&Request::new(method, object), deadline)?.done())
    }
}

impl Server for Connection {
    fn send(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        let (&Request { method, object, body, .. }, mut answer) = (request, Answer::NoSuchObject);
        self.network.carry(Call { place: &self.place, method, object, body }, deadline, &mut |service| {
            answer = self.place.answer(request, self.process, service);
            matches!(answer, Answer::Done(_))
        })?;
        Ok(answer)
    }
}

impl Backend for Connection {
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.read("GET", &id.to_string(), deadline)?.map(|reply| reply.body))
    }

    fn put(&self, id: Id, body: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        let condition = (!replace).then_some(Condition::Absent);
        Ok(self.change(&Request { body, condition, ..Request::new("PUT", &id.to_string()) }, deadline)?.is_some())
    }

    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        self.delete(&id.to_string(), None, deadline)
    }

    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        let found =
            self.read("GET", &id.to_string(), deadline)?.filter(|found| format::version(&found.body) == version);
        found.map_or(Ok(false), |found| self.delete(&id.to_string(), found.version.as_deref(), deadline))
    }

    fn list(&self, key: Option<u128>, visit: Visit<'_>, deadline: Deadline<'_>) -> io::Result<()> {
        let names = String::from_utf8(self.read("LIST", "", deadline)?.unwrap().body).unwrap();
        let ids = names.lines().filter_map(Id::parse).filter(|id| key.is_none_or(|key| key == id.key));
        _ = visit(ids.map(|id| Listed { id, size: 0, used: None }).collect());
        Ok(())
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        // A directory's lock lasts as long as its holder.
        let term = if self.place.is_bucket { TERM } else { Duration::from_secs(86_400) };
        let lease = ObjectLease::new(Arc::new(self.clone()), format!("{id}.lease"), term, Arc::default());
        Ok(Some(Box::new(Threadless(Arc::new(Mutex::new(lease)), Arc::clone(&self.place)))))
    }

    fn is_remote(&self) -> bool {
        self.place.is_bucket
    }
}

/// Has no term, so that no thread is started to renew it.
struct Threadless(Arc<Mutex<ObjectLease>>, Arc<Place>);

impl Lease for Threadless {
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let attempt = self.0.lock().unwrap().try_acquire(deadline)?;
        if attempt == Attempt::Acquired {
            self.1.state.lock().unwrap().held = Some(Arc::clone(&self.0));
        }
        Ok(attempt)
    }

    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        self.1.state.lock().unwrap().held = None;
        self.0.lock().unwrap().release(waiters, deadline)
    }

    fn poll_interval(&self) -> Duration {
        self.0.lock().unwrap().poll_interval()
    }

    fn is_on_server(&self) -> bool {
        self.1.is_bucket
    }

    fn held_for(&self) -> Duration {
        self.0.lock().unwrap().held_for()
    }
}
