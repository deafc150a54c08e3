//! Requests to a bucket, and what their answers mean. A signed request is a secret, so no error quotes one.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::dialect::{Dialect, Service, join, set_header};
use super::request::{Answer, Condition, Reply, Request, Server, WRITE_INTERVAL, header};
use crate::deadline::Deadline;
use crate::store::net::{Access, Failure, Policy, Timer, answered, http};

pub struct Client {
    pub policy: Policy,
    pub dialect: Box<dyn Dialect>,
    http: http::Client,
    /// How often the dialect has recovered from a refusal.
    recoveries: AtomicU32,
    /// Ceph and DigitalOcean Spaces match an ETag only without its quotes, which HTTP requires.
    wants_bare_etags: AtomicBool,
}

fn bare(etag: &str) -> &str {
    etag.trim_matches('"')
}

/// Only the code: the rest of an error may quote the request.
pub fn error_code(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    if code.bytes().all(|byte| byte.is_ascii_alphanumeric()) { code.into() } else { String::new() }
}

impl Server for Client {
    fn send(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        match request.condition {
            Some(Condition::Version(version)) => self.send_if_unchanged(request, version, deadline),
            _ if request.method == "PUT" && self.dialect.service() == Service::Web => {
                self.put_in_folder(request, deadline)
            }
            _ => self.send_as_is(request, deadline),
        }
    }
}

impl Client {
    pub fn new(dialect: Box<dyn Dialect>, http: http::Client, policy: Policy) -> Self {
        Self { policy, dialect, http, recoveries: AtomicU32::new(0), wants_bare_etags: AtomicBool::new(false) }
    }

    /// A condition that fails though it holds is tried again with the ETag in its other form.
    fn send_if_unchanged(&self, request: &Request<'_>, version: &str, deadline: Deadline<'_>) -> io::Result<Answer> {
        let wants_bare = self.wants_bare_etags.load(Relaxed);
        for is_bare in [wants_bare, !wants_bare] {
            let condition = Some(Condition::Version(if is_bare { bare(version) } else { version }));
            match self.send_as_is(&Request { condition, ..request.clone() }, deadline)? {
                Answer::ConditionFailed if self.has_version(request, version, deadline)? => {}
                answer @ Answer::Done(_) => {
                    self.wants_bare_etags.store(is_bare, Relaxed);
                    return Ok(answer);
                }
                answer => return Ok(answer),
            }
        }
        Ok(Answer::Unsupported)
    }

    fn has_version(&self, of: &Request<'_>, expected: &str, deadline: Deadline<'_>) -> io::Result<bool> {
        let access = if of.access == Access::Write { Access::Read } else { of.access };
        let found = self.send_as_is(&Request { access, limit: 0, ..Request::new("HEAD", of.object) }, deadline)?;
        Ok(found.done().and_then(|reply| reply.version).is_some_and(|version| bare(&version) == bare(expected)))
    }

    /// WebDAV wants each folder made before anything is put into it.
    fn put_in_folder(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        let answer = self.send_as_is(request, deadline)?;
        let folder = request.object.trim_end_matches('/').rfind('/').map(|slash| &request.object[..=slash]);
        let (Answer::NoSuchObject, Some(folder)) = (&answer, folder) else { return Ok(answer) };
        self.put_in_folder(&Request::new("MKCOL", folder), deadline)?;
        match self.send_as_is(request, deadline)? {
            Answer::NoSuchObject => Err(answered(ErrorKind::NotFound, "that a folder is missing, and cannot make it")),
            answer => Ok(answer),
        }
    }

    fn send_as_is(&self, request: &Request<'_>, deadline: Deadline<'_>) -> io::Result<Answer> {
        let probe = || self.http.probe(&self.dialect.base());
        self.policy.call(request.access, deadline, probe, |timer| {
            let recoveries = self.recoveries.load(Relaxed);
            let signed = http::Request::from_parts(self.head(request, timer)?, request.body);
            self.interpret(request, self.http.send(signed, request.limit, timer)?, recoveries, timer)
        })
    }

    fn head(&self, request: &Request<'_>, timer: &Timer<'_>) -> io::Result<http::Parts> {
        let (mut url, service) = (join(self.dialect.base(), request.object), self.dialect.service());
        let pair = |(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        let query = request.query.iter().map(pair).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        let builder = http::Request::builder().method(request.method).uri(url.as_str());
        let (mut head, ()) = builder.body(()).map_err(io::Error::other)?.into_parts();
        match (request.condition, service) {
            (None, _) => {}
            (Some(Condition::Absent), Service::Google) => set_header(&mut head, "x-goog-if-generation-match", "0")?,
            (Some(Condition::Version(of)), Service::Google) => set_header(&mut head, "x-goog-if-generation-match", of)?,
            (Some(Condition::Absent), _) => set_header(&mut head, "if-none-match", "*")?,
            (Some(Condition::Version(etag)), _) => set_header(&mut head, "if-match", etag)?,
        }
        if let Some(range) = &request.range {
            set_header(&mut head, "range", &format!("bytes={}-{}", range.start, range.end.max(1) - 1))?;
        }
        self.dialect.sign(&mut head, request, timer)?;
        Ok(head)
    }

    fn interpret(
        &self,
        request: &Request<'_>,
        response: http::Response<Vec<u8>>,
        recoveries: u32,
        timer: &Timer<'_>,
    ) -> Result<Answer, Failure> {
        let ((head, body), service) = (response.into_parts(), self.dialect.service());
        let (status, headers) = (head.status.as_u16(), head.headers);
        let version = header(&headers, if service == Service::Google { "x-goog-generation" } else { "etag" });
        let version = version.map(String::from);
        if head.status.is_success() {
            return Ok(Answer::Done(Reply { body, version, headers }));
        }
        let code = error_code(&body);
        let error = |kind| answered(kind, format!("{status} {code}").trim_end());
        let needs_object = request.method != "PUT" || matches!(request.condition, Some(Condition::Version(_)));
        match (status, &*code) {
            (404, "NoSuchBucket" | "ContainerNotFound") => Err(Failure::Refused(error(ErrorKind::NotFound))),
            (404 | 409, _) if service == Service::Web && request.object.contains('/') => Ok(Answer::NoSuchObject),
            (403 | 405 | 501, _) if matches!(request.method, "PROPFIND" | "MKCOL") => Ok(Answer::Unsupported),
            (404, _) if needs_object => Ok(Answer::NoSuchObject),
            // No object store is at this address.
            (404, _) => Err(Failure::Refused(error(ErrorKind::NotFound))),
            (412, _) | (409, "BlobAlreadyExists") => Ok(Answer::ConditionFailed),
            // No range fits an empty object.
            (416, _) => Ok(Answer::Done(Reply { version, ..Reply::default() })),
            (501, _) | (400, "NotImplemented" | "InvalidArgument" | "InvalidRequest")
                if request.condition.is_some() =>
            {
                Ok(Answer::Unsupported)
            }
            (429, _) if request.is_race => Err(Failure::Outrun(error(ErrorKind::AlreadyExists))),
            (429, _) if matches!(request.method, "PUT" | "DELETE") => {
                Err(Failure::Throttled { error: error(ErrorKind::ResourceBusy), pause: WRITE_INTERVAL, tries: 3 })
            }
            // 409 is a conditional write that raced with another.
            (408 | 409 | 429 | 500 | 502..=504, _) | (400, "RequestTimeout") => {
                Err(Failure::Busy(error(ErrorKind::ResourceBusy)))
            }
            (300..500, _) if self.recover(recoveries, status, &headers, timer) => {
                Err(Failure::Busy(error(ErrorKind::PermissionDenied)))
            }
            (401 | 403, _) => Err(Failure::Refused(match self.dialect.find_credentials(timer) {
                Some(Err(lack)) => {
                    io::Error::new(ErrorKind::PermissionDenied, format!("{}, and {lack}", error(ErrorKind::Other)))
                }
                _ => error(ErrorKind::PermissionDenied),
            })),
            _ => Err(Failure::Refused(error(ErrorKind::Other))),
        }
    }

    /// Whether a request that was signed after so many recoveries would now be signed differently.
    fn recover(&self, recoveries: u32, status: u16, answer: &http::HeaderMap, timer: &Timer<'_>) -> bool {
        if self.recoveries.load(Relaxed) == recoveries && self.dialect.recover(status, answer, timer) {
            self.recoveries.fetch_add(1, Relaxed);
        }
        self.recoveries.load(Relaxed) != recoveries
    }
}
