//! Large entries move in parts, side by side: one connection to a cloud carries some 100 MB a second.

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use quick_xml::escape::escape;
use serde::Deserialize;

use super::client::{Client, error_code};
use super::dialect::Service;
use super::request::{Request, Server, header};
use crate::deadline::{Cancellation, Deadline};
use crate::store::format;
use crate::store::net::{answered, new_token};
use crate::sys::sync::Mutex;
use crate::sys::{pages, process};

/// An entry up to this size takes one request.
const LARGEST_WHOLE: usize = 16 << 20;
const PART_SIZE: usize = 8 << 20;
const MOST_THREADS: usize = 8;

/// Runs `job` on each part. After a failure, or when the caller gives up, the other threads stop too.
fn each<P: Send>(
    parts: impl ExactSizeIterator<Item = P> + Send,
    deadline: Deadline<'_>,
    job: impl Fn(P, Deadline<'_>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let (count, parts, stops) = (parts.len(), Mutex::new(parts), AtomicBool::new(false));
    let (next, should_stop, failure) = (|| parts.lock().next(), || stops.load(Relaxed), Mutex::new(None));
    let work = |deadline: Deadline<'_>| {
        if let Err(error) = std::iter::from_fn(next).try_for_each(|part| job(part, deadline)) {
            failure.lock().get_or_insert(error);
            stops.store(true, Relaxed);
        }
    };
    thread::scope(|scope| {
        let builder = || thread::Builder::new().name("kilncache-part".into());
        let start = |_| builder().spawn_scoped(scope, || work(Cancellation::new(Some(&should_stop)).deadline())).ok();
        let threads: Vec<_> = process::without_signals(|| (0..count.min(MOST_THREADS)).map_while(start).collect());
        if threads.is_empty() {
            work(deadline);
        }
        while !threads.iter().all(|thread| thread.is_finished()) && deadline.sleep(Duration::from_millis(1)).is_ok() {}
        stops.store(true, Relaxed);
    });
    failure.lock().take().map_or(Ok(()), Err)
}

pub fn download(client: &Client, object: &str, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
    let first = Request { range: Some(0..LARGEST_WHOLE), ..Request::new("GET", object) };
    let Some(first) = client.send(&first, deadline)?.done() else { return Ok(None) };
    let size = header(&first.headers, "content-range").and_then(|range| range.rsplit('/').next()?.parse::<u64>().ok());
    let (mut entry, received) = (first.body, LARGEST_WHOLE);
    let size = size
        .filter(|&size| entry.len() == received && size > received as u64 && format::check_head(&entry) == Ok(size));
    let Some(size) = size else { return Ok(Some(entry)) };

    pages::reserve(&mut entry, size as usize - received)?;
    entry.resize(size as usize, 0);
    let was_replaced = AtomicBool::new(false);
    each(entry[received..].chunks_mut(PART_SIZE).enumerate(), deadline, |(number, part), deadline| {
        let start = received + number * PART_SIZE;
        let request =
            Request { range: Some(start..start + part.len()), limit: part.len(), ..Request::new("GET", object) };
        match client.send(&request, deadline)?.done().filter(|reply| reply.version == first.version) {
            Some(reply) if reply.body.len() == part.len() && reply.headers.contains_key("content-range") => {
                part.copy_from_slice(&reply.body);
            }
            Some(_) => return Err(answered(ErrorKind::InvalidData, "with another part than it was asked for")),
            None => was_replaced.store(true, Relaxed),
        }
        Ok(())
    })?;
    Ok((!was_replaced.into_inner()).then_some(entry))
}

/// Has the effect of the request `whole`, and says whether that took place.
pub fn upload(client: &Client, whole: &Request<'_>, deadline: Deadline<'_>) -> io::Result<bool> {
    let is_large = whole.body.len() > LARGEST_WHOLE;
    let id = match client.dialect.service() {
        Service::Azure if is_large => return upload_blocks(client, whole, deadline),
        Service::S3 | Service::Google if is_large => begin(client, whole.object, deadline),
        _ => None,
    };
    // A server or a policy may allow no more than a plain PUT.
    let Some(id) = id else { return Ok(client.change(whole, deadline)?.is_some()) };
    let completed = upload_parts(client, whole, &id, deadline);
    if !matches!(completed, Ok(true)) {
        _ = client.send(&Request { query: &[("uploadId", &id)], ..Request::new("DELETE", whole.object) }, deadline);
    }
    completed
}

fn begin(client: &Client, object: &str, deadline: Deadline<'_>) -> Option<String> {
    #[derive(Deserialize)]
    struct Begun {
        #[serde(rename = "UploadId")]
        id: String,
    }
    let request = Request { query: &[("uploads", "")], limit: 1 << 16, ..Request::new("POST", object) };
    let reply = client.send(&request, deadline).ok()?.done()?;
    quick_xml::de::from_reader(&reply.body[..]).ok().map(|Begun { id }| id)
}

fn upload_parts(client: &Client, whole: &Request<'_>, id: &str, deadline: Deadline<'_>) -> io::Result<bool> {
    let mut elements = vec![String::new(); whole.body.len().div_ceil(PART_SIZE)];
    each(whole.body.chunks(PART_SIZE).zip(&mut elements).enumerate(), deadline, |(at, (body, element)), deadline| {
        let number = (at + 1).to_string();
        let request =
            Request { query: &[("partNumber", &number), ("uploadId", id)], body, ..Request::new("PUT", whole.object) };
        let reply = client.send(&request, deadline)?.done().unwrap_or_default();
        let etag = header(&reply.headers, "etag").ok_or_else(|| answered(ErrorKind::InvalidData, "with no ETag"))?;
        *element = format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(etag));
        Ok(())
    })?;
    let list = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", elements.concat());
    // Google's multipart uploads take no condition.
    let condition = whole.condition.filter(|_| client.dialect.service() != Service::Google);
    let request =
        Request { query: &[("uploadId", id)], condition, body: list.as_bytes(), ..Request::new("POST", whole.object) };
    // It sends its 200 before it knows.
    match client.change(&request, deadline)?.map(|reply| error_code(&reply.body)) {
        Some(code) if code.is_empty() => Ok(true),
        Some(code) if code != "PreconditionFailed" => Err(answered(ErrorKind::Other, &code)),
        _ => Ok(false),
    }
}

fn upload_blocks(client: &Client, whole: &Request<'_>, deadline: Deadline<'_>) -> io::Result<bool> {
    // An id must be in Base64, as hexadecimal digits in fours are.
    let ids: Vec<_> = whole.body.chunks(PART_SIZE).map(|_| new_token()).collect();
    each(whole.body.chunks(PART_SIZE).zip(&ids), deadline, |(body, id), deadline| {
        let request =
            Request { query: &[("blockid", id), ("comp", "block")], body, ..Request::new("PUT", whole.object) };
        client.change(&request, deadline).map(drop)
    })?;
    let list = format!("<BlockList><Latest>{}</Latest></BlockList>", ids.join("</Latest><Latest>"));
    let request = Request { query: &[("comp", "blocklist")], body: list.as_bytes(), ..whole.clone() };
    Ok(client.change(&request, deadline)?.is_some())
}
