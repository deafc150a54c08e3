//! A request for an object and its answer, in no service's dialect.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::store::net::Access;
use crate::store::net::http::HeaderMap;

/// Cloudflare R2 and Google Cloud Storage answer 429 to a write that follows another to the same object any sooner.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Absent,
    /// An ETag, or a generation.
    Version(&'a str),
}

#[derive(Clone)]
pub struct Request<'a> {
    pub method: &'static str,
    pub access: Access,
    /// Empty for the bucket itself.
    pub object: &'a str,
    /// In the order of their names.
    pub query: &'a [(&'a str, &'a str)],
    pub condition: Option<Condition<'a>>,
    /// A server may send the whole object instead.
    pub range: Option<Range<usize>>,
    pub body: &'a [u8],
    /// How much of the answer is wanted.
    pub limit: usize,
    /// Others may be writing the object too, so that a 429 means that one of them was first: `AlreadyExists`.
    pub is_race: bool,
}

impl<'a> Request<'a> {
    pub fn new(method: &'static str, object: &'a str) -> Self {
        let access = match method {
            "PUT" | "POST" | "MKCOL" => Access::Write,
            "DELETE" => Access::Upkeep,
            _ => Access::Read,
        };
        let (query, condition, range, body, is_race) = Default::default();
        Self { method, access, object, query, condition, range, body, limit: usize::MAX, is_race }
    }
}

#[derive(Default)]
pub struct Reply {
    pub body: Vec<u8>,
    pub version: Option<String>,
    pub headers: HeaderMap,
}

pub enum Answer {
    Done(Reply),
    NoSuchObject,
    ConditionFailed,
    /// The server does not know the request's condition, or its method.
    Unsupported,
}

impl Answer {
    pub fn done(self) -> Option<Reply> {
        if let Self::Done(reply) = self { Some(reply) } else { None }
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whatever answers requests.
pub trait Server: Send + Sync + 'static {
    fn send(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer>;

    /// Sends a request, and again without its condition if the server does not know that.
    fn change(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Option<Reply>> {
        match self.send(request, deadline)? {
            Answer::Unsupported if request.condition.is_some() => {
                self.change(&Request { condition: None, ..request.clone() }, deadline)
            }
            Answer::Unsupported => {
                Err(io::Error::new(io::ErrorKind::Unsupported, format!("the server does not take {}", request.method)))
            }
            answer => Ok(answer.done()),
        }
    }

    fn delete(&self, object: &str, version: Option<&str>, deadline: Deadline<'_>) -> io::Result<bool> {
        let request = Request { condition: version.map(Condition::Version), ..Request::new("DELETE", object) };
        Ok(self.change(&request, deadline)?.is_some())
    }
}
