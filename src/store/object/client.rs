//! Signed requests to a bucket. A signed URL is a secret, so no error holds one.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rusty_s3::{Bucket, Credentials, Method, UrlStyle};
use url::{Position, Url};

use super::settings::Settings;
use crate::deadline::Deadline;
use crate::store::net::http::{self, HeaderMap};
use crate::store::net::{Access, Dialer, Failure, Policy, Probe, answered};
use crate::sys::sync::Mutex;

/// A signature is dated this far back, and lasts as long into the future, for clocks that are a little apart.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
/// Cloudflare R2 answers 429 to a write that follows another to the same object any sooner.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: Method,
    pub access: Access,
    /// Empty for the bucket itself.
    pub object: &'a str,
    /// In the order of their names.
    pub query: &'a [(&'a str, &'a str)],
    pub header: Option<(&'a str, &'a str)>,
    pub body: &'a [u8],
    /// How much of the answer is wanted.
    pub limit: usize,
    /// Others may be writing the object too, so that a 429 means that one of them was first: `AlreadyExists`.
    pub is_race: bool,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, object: &'a str) -> Self {
        let access = match method {
            Method::Put => Access::Write,
            Method::Delete => Access::Upkeep,
            _ => Access::Read,
        };
        Self { method, access, object, query: &[], header: None, body: &[], limit: usize::MAX, is_race: false }
    }
}

pub enum Answer {
    Done {
        body: Vec<u8>,
        etag: Option<String>,
    },
    NoSuchObject,
    ConditionFailed,
    /// The endpoint does not know the request's condition.
    Unconditional,
}

/// What the server's answers can correct.
#[derive(Clone)]
struct Signer {
    bucket: Bucket,
    credentials: Option<Credentials>,
    clock_offset: SignedDuration,
}

pub struct Client {
    pub policy: Policy,
    /// `None` is AWS itself.
    endpoint: Option<Url>,
    http: http::Client,
    /// Ceph and DigitalOcean Spaces match an ETag only without its quotes, which HTTP requires.
    wants_bare_etags: AtomicBool,
    signer: Mutex<Arc<Signer>>,
}

pub fn locate(endpoint: Option<&Url>, name: &str, region: &str) -> Option<Bucket> {
    let is_plain =
        !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url =
        endpoint.cloned().or_else(|| format!("https://s3.{region}.{domain}").parse().ok()).filter(|_| is_plain)?;
    // A wildcard certificate does not cover a name with dots.
    let style = if endpoint.is_some() || name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
    Bucket::new(url, style, name.to_owned(), region.to_owned()).ok()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bare(etag: &str) -> &str {
    etag.trim_start_matches("W/").trim_matches('"')
}

impl Signer {
    fn url(&self, request: &Request<'_>) -> Url {
        let (mut url, query) = (self.bucket.object_url(request.object), request.query.iter().copied());
        let Some(credentials) = &self.credentials else {
            query.for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
            return url;
        };
        let date = Timestamp::now().saturating_add(self.clock_offset - CLOCK_TOLERANCE).unwrap_or_default();
        let (key, secret, token) = (credentials.key(), credentials.secret(), credentials.token());
        let (region, seconds) = (self.bucket.region(), 2 * CLOCK_TOLERANCE.as_secs() as u64);
        rusty_s3::signing::sign(
            &date,
            request.method,
            url,
            key,
            secret,
            token,
            region,
            seconds,
            query,
            std::iter::empty(),
        )
    }
}

impl Client {
    pub fn new(
        bucket: Bucket,
        endpoint: Option<Url>,
        dialer: Dialer,
        credentials: Option<Credentials>,
        policy: Policy,
    ) -> Self {
        let signer = Mutex::new(Arc::new(Signer { bucket, credentials, clock_offset: SignedDuration::ZERO }));
        Self { policy, endpoint, http: http::Client::new(dialer), wants_bare_etags: AtomicBool::new(false), signer }
    }

    /// A condition that fails though it holds is tried again with the ETag in its other form.
    pub fn send(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        let Some((name @ "if-match", etag)) = request.header else { return self.send_as_is(request, deadline) };
        let wants_bare = self.wants_bare_etags.load(Relaxed);
        for is_bare in [wants_bare, !wants_bare] {
            let header = Some((name, if is_bare { bare(etag) } else { etag }));
            match self.send_as_is(&Request { header, ..*request }, deadline)? {
                Answer::ConditionFailed if self.has_etag(request, etag, deadline)? => {}
                answer @ Answer::Done { .. } => {
                    self.wants_bare_etags.store(is_bare, Relaxed);
                    return Ok(answer);
                }
                answer => return Ok(answer),
            }
        }
        Ok(Answer::Unconditional)
    }

    /// Sends a request, and again without its condition if the endpoint does not know that. Says whether it took effect.
    pub fn change(&self, request: Request<'_>, deadline: Deadline<'_>) -> io::Result<bool> {
        match self.send(&request, deadline)? {
            Answer::Unconditional => self.change(Request { header: None, ..request }, deadline),
            answer => Ok(matches!(answer, Answer::Done { .. })),
        }
    }

    pub fn delete(&self, object: &str, etag: Option<&str>, deadline: Deadline<'_>) -> io::Result<bool> {
        let header = etag.map(|etag| ("if-match", etag));
        self.change(Request { header, ..Request::new(Method::Delete, object) }, deadline)
    }

    fn has_etag(&self, of: &Request<'_>, expected: &str, deadline: Deadline<'_>) -> io::Result<bool> {
        let access = if of.access == Access::Write { Access::Read } else { of.access };
        let found =
            self.send_as_is(&Request { access, limit: 0, ..Request::new(Method::Head, of.object) }, deadline)?;
        Ok(matches!(found, Answer::Done { etag: Some(etag), .. } if bare(&etag) == bare(expected)))
    }

    /// Unsigned, since a refusal shows as well as anything that the endpoint is there.
    fn probe(&self) -> Option<Probe> {
        let url = self.signer.lock().bucket.base_url().clone();
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let question = format!("HEAD {} HTTP/1.1\r\nhost: {host}\r\n\r\n", url.path());
        self.http.dialer.probe(&(url.host_str()?.into(), url.port_or_known_default()?), question.as_bytes())
    }

    fn send_as_is(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        self.policy.call(
            request.access,
            deadline,
            || self.probe(),
            |timer| {
                let signer = Arc::clone(&self.signer.lock());
                let builder =
                    http::Request::builder().method(request.method.to_str()).uri(signer.url(request).as_str());
                let builder =
                    request.header.into_iter().fold(builder, |builder, (name, value)| builder.header(name, value));
                let signed = builder
                    .body(request.body)
                    .map_err(|_| answered(ErrorKind::InvalidData, "with a malformed ETag"))?;
                self.interpret(&signer, request, self.http.send(signed, request.limit, timer)?)
            },
        )
    }

    fn interpret(
        &self,
        signer: &Signer,
        request: &Request<'_>,
        response: http::Response<Vec<u8>>,
    ) -> Result<Answer, Failure> {
        let (head, body) = response.into_parts();
        let etag = header(&head.headers, "etag").map(String::from);
        if head.status.is_success() {
            return Ok(Answer::Done { body, etag });
        }
        // Only the code: the rest of an error may quote the request.
        let text = String::from_utf8_lossy(&body);
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        let code = if code.bytes().all(|byte| byte.is_ascii_alphanumeric()) { code } else { "" };
        let error = |kind| answered(kind, format!("{} {code}", head.status.as_u16()).trim_end());
        let is_conditional = request.header.is_some_and(|(name, _)| name.starts_with("if-"));
        match (head.status.as_u16(), code) {
            (404, "NoSuchBucket") => Err(Failure::Refused(error(ErrorKind::NotFound))),
            // Only a write with `if-match` needs its object to be there. This endpoint is not S3's.
            (404, _) if request.method == Method::Put && request.header.is_none_or(|(name, _)| name != "if-match") => {
                Err(Failure::Refused(error(ErrorKind::NotFound)))
            }
            (404, _) => Ok(Answer::NoSuchObject),
            (412, _) => Ok(Answer::ConditionFailed),
            // No range fits an empty object.
            (416, _) => Ok(Answer::Done { body: Vec::new(), etag }),
            (501, _) | (400, "NotImplemented" | "InvalidArgument" | "InvalidRequest") if is_conditional => {
                Ok(Answer::Unconditional)
            }
            (429, _) if request.is_race => Err(Failure::Outrun(error(ErrorKind::AlreadyExists))),
            (429, _) if matches!(request.method, Method::Put | Method::Delete) => {
                Err(Failure::Throttled { error: error(ErrorKind::ResourceBusy), pause: WRITE_INTERVAL, tries: 3 })
            }
            // 409 is a conditional write that raced with another.
            (408 | 409 | 429 | 500 | 502..=504, _) | (400, "RequestTimeout") => {
                Err(Failure::Busy(error(ErrorKind::ResourceBusy)))
            }
            (300..500, _) if self.correct(signer, &head.headers) => {
                Err(Failure::Busy(error(ErrorKind::PermissionDenied)))
            }
            (401 | 403, _) => Err(Failure::Refused(error(ErrorKind::PermissionDenied))),
            _ => Err(Failure::Refused(error(ErrorKind::Other))),
        }
    }

    /// Takes up the bucket's region, the server's time and credentials that were rotated. Says whether any is new.
    fn correct(&self, used: &Signer, headers: &HeaderMap) -> bool {
        let region = header(headers, "x-amz-bucket-region").filter(|&region| region != used.bucket.region());
        let bucket = region.and_then(|region| locate(self.endpoint.as_ref(), used.bucket.name(), region));
        let date = header(headers, "date").and_then(|date| {
            let since = httpdate::parse_http_date(date).ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
            Timestamp::from_second(since.as_secs() as i64).ok()
        });
        let offset = date.map(|date| date.duration_since(Timestamp::now()));
        let offset = offset.filter(|&offset| (offset - used.clock_offset).abs() > CLOCK_TOLERANCE / 2);
        let credentials = Settings::read().credentials().filter(|now| used.credentials.as_ref() != Some(now));
        let is_new = bucket.is_some() || offset.is_some() || credentials.is_some();
        if is_new {
            *self.signer.lock() = Arc::new(Signer {
                bucket: bucket.unwrap_or_else(|| used.bucket.clone()),
                credentials: credentials.or_else(|| used.credentials.clone()),
                clock_offset: offset.unwrap_or(used.clock_offset),
            });
        }
        is_new
    }
}
