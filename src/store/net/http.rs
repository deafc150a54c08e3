//! HTTP/1.1 over a [`Stream`]. `ureq_proto` reads and writes the protocol; `ureq` itself cannot be cancelled.

use std::io::{self, ErrorKind, Read, Write};

use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
pub use ureq_proto::http::{HeaderMap, Request, Response};
use ureq_proto::http::{Method, header};

use super::dial::{Dialer, Node};
use super::pool::Pool;
use super::stream::Stream;
use super::timer::Timer;
use crate::sys::pages;

/// Also the limit on a head, and on the body of an error.
const BUFFER_SIZE: usize = 64 << 10;

/// Follows no redirect.
pub struct Client {
    pub dialer: Dialer,
    pool: Pool<(Node, Stream)>,
}

/// Without its cause, which may quote a signed URL.
fn garbled<T>(_: T) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the answer is not in HTTP")
}

impl Client {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, pool: Pool::new() }
    }

    /// The answer, with at most `limit` bytes of its body if it is a success.
    pub fn send(&self, request: Request<&[u8]>, limit: usize, timer: &Timer<'_>) -> io::Result<Response<Vec<u8>>> {
        let uri = request.uri();
        let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        let node: Node = (uri.host().unwrap_or_default().into(), uri.port_u16().unwrap_or(default_port));
        let idle = std::iter::from_fn(|| self.pool.take(|(other, _)| *other == node))
            .find_map(|(_, mut stream)| stream.resume().then_some(stream));
        let mut stream = idle.map_or_else(|| self.dialer.connect(&node, timer), Ok)?;
        let exchanged = Exchange { stream: stream.io(Some(timer)), input: Vec::new() }.run(request, limit);
        let (response, is_reusable) = exchanged.inspect_err(|_| self.pool.clear())?;
        if is_reusable {
            self.pool.give_back((node, stream));
        }
        Ok(response)
    }
}

struct Exchange<S> {
    stream: S,
    /// Received, and not yet parsed.
    input: Vec<u8>,
}

impl<S: Read + Write> Exchange<S> {
    /// Also says whether the connection is in step for another request.
    fn run(mut self, request: Request<&[u8]>, limit: usize) -> io::Result<(Response<Vec<u8>>, bool)> {
        let mut call = self.write(request)?;
        let head = loop {
            let (used, head) = call.try_response(&self.input, false).map_err(garbled)?;
            self.input.drain(..used);
            match head {
                Some(head) => break head,
                None if used == 0 && !self.read_more()? => return Err(ErrorKind::UnexpectedEof.into()),
                None => {}
            }
        };
        let (body, is_open) = match call.proceed() {
            Some(RecvResponseResult::RecvBody(call)) => {
                self.read_body(call, if head.status().is_success() { limit } else { BUFFER_SIZE })?
            }
            Some(RecvResponseResult::Cleanup(call)) => (Vec::new(), !call.must_close_connection()),
            _ => (Vec::new(), false),
        };
        Ok((head.map(|()| body), is_open && self.input.is_empty()))
    }

    fn write(&mut self, request: Request<&[u8]>) -> io::Result<Call<RecvResponse>> {
        let (mut head, body) = request.into_parts();
        let user_agent = header::HeaderValue::from_static(concat!("kilncache/", env!("CARGO_PKG_VERSION")));
        head.headers.insert(header::USER_AGENT, user_agent);
        if matches!(head.method, Method::PUT | Method::POST) {
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let (mut call, mut output) =
            (Call::new(Request::from_parts(head, ())).map_err(garbled)?.proceed(), vec![0; BUFFER_SIZE]);
        while !call.can_proceed() {
            let size = call.write(&mut output).map_err(garbled)?;
            self.stream.write_all(&output[..size])?;
        }
        self.stream.write_all(body)?;
        self.stream.flush()?;
        match call.proceed().map_err(garbled)? {
            Some(SendRequestResult::SendBody(mut call)) => {
                call.consume_direct_write(body.len()).map_err(garbled)?;
                call.proceed().ok_or_else(|| garbled(()))
            }
            Some(SendRequestResult::RecvResponse(call)) => Ok(call),
            _ => Err(garbled(())),
        }
    }

    /// False at the end of the stream.
    fn read_more(&mut self) -> io::Result<bool> {
        let known = self.input.len();
        if known >= BUFFER_SIZE {
            return Err(garbled(()));
        }
        self.input.resize(BUFFER_SIZE, 0);
        let count = self.stream.read(&mut self.input[known..])?;
        self.input.truncate(known + count);
        Ok(count > 0)
    }

    fn read_body(&mut self, mut call: Call<RecvBody>, limit: usize) -> io::Result<(Vec<u8>, bool)> {
        let (mut body, mut output) = (Vec::new(), vec![0; BUFFER_SIZE]);
        if let BodyMode::LengthDelimited(size) = call.body_mode() {
            pages::reserve(&mut body, limit.min(size as usize))?;
        }
        while !call.can_proceed() || call.body_mode() == BodyMode::CloseDelimited {
            let (used, made) = call.read(&self.input, &mut output).map_err(garbled)?;
            self.input.drain(..used);
            let wanted = made.min(limit - body.len());
            pages::reserve(&mut body, wanted)?;
            body.extend_from_slice(&output[..wanted]);
            if wanted < made {
                return Ok((body, false));
            } else if used == 0 && !self.read_more()? {
                return if call.can_proceed() { Ok((body, false)) } else { Err(ErrorKind::UnexpectedEof.into()) };
            }
        }
        Ok((body, matches!(call.proceed(), Some(RecvBodyResult::Cleanup(call)) if !call.must_close_connection())))
    }
}
