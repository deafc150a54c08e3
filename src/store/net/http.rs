//! HTTP/1.1 over a [`Stream`]. `ureq_proto` reads and writes the protocol; `ureq` itself cannot be cancelled.

use std::io::{self, ErrorKind, Read, Write};

use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
pub use ureq_proto::http::{HeaderMap, HeaderValue, Request, Response, request::Parts};
use ureq_proto::http::{Method, header};
use url::{Position, Url};

use super::dial::{Dialer, Node, Probe, Tls};
use super::pool::Pool;
use super::proxy::Proxy;
pub use super::proxy::{basic_authorization, is_metadata_service};
use super::stream::Stream;
use super::timer::Timer;
use crate::sys::pages;

/// Also the limit on a head, and on the body of an error.
const BUFFER_SIZE: usize = 64 << 10;

/// Follows no redirect.
pub struct Client {
    dialer: Dialer,
    proxy: Option<Proxy>,
    pool: Pool<(Node, Stream)>,
}

pub fn node_of(url: &Url) -> Node {
    (url.host_str().unwrap_or_default().into(), url.port_or_known_default().unwrap_or_default())
}

/// Without its cause, which may quote a signed URL.
fn garbled<T>(_: T) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the answer is not in HTTP")
}

impl Client {
    /// For servers with this scheme, behind this one's proxy. The rest is for [`Tls::new`].
    pub fn new(url: &Url, authorities: Option<&str>, also_system: bool) -> io::Result<Self> {
        let tls = (url.scheme() == "https").then(|| Tls::new(authorities, also_system)).transpose()?;
        let proxy = Proxy::for_server(&node_of(url), tls.is_some())?;
        Ok(Self { dialer: Dialer::new(tls, None), proxy, pool: Pool::new() })
    }

    /// Whom it trusts, and its proxy. This may hold a password.
    pub fn settings(&self) -> String {
        format!("{:?}", (&self.dialer, &self.proxy))
    }

    /// Unsigned, since a refusal shows as well as anything that the server is there. A proxy's answer would not.
    pub fn probe(&self, url: &Url) -> Option<Probe> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let question = format!("HEAD {} HTTP/1.1\r\nhost: {host}\r\n\r\n", url.path());
        self.proxy.is_none().then(|| self.dialer.probe(&node_of(url), question.as_bytes()))?
    }

    fn connect(&self, node: &Node, timer: &Timer<'_>) -> io::Result<Stream> {
        let Some(proxy) = &self.proxy else { return self.dialer.connect(node, timer) };
        self.dialer.connect_by(node, timer, || {
            let of_proxy = |error: io::Error| io::Error::new(error.kind(), format!("the proxy: {error}"));
            let mut stream = self.dialer.reach(&proxy.node, timer).map_err(of_proxy)?;
            if self.dialer.is_secure() {
                let request =
                    Request::connect(format!("http://{}:{}", node.0, node.1)).body(&[][..]).map_err(garbled)?;
                let exchange = Exchange { stream: stream.io(Some(timer)), input: Vec::new(), proxy: Some(proxy) };
                let status = exchange.run(request, 0).map_err(of_proxy)?.0.status();
                if !status.is_success() {
                    return Err(io::Error::other(format!("the proxy answered {}", status.as_u16())));
                }
            }
            Ok(stream)
        })
    }

    /// The answer, with at most `limit` bytes of its body if it is a success.
    pub fn send(&self, request: Request<&[u8]>, limit: usize, timer: &Timer<'_>) -> io::Result<Response<Vec<u8>>> {
        let uri = request.uri();
        let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        let node: Node = (uri.host().unwrap_or_default().into(), uri.port_u16().unwrap_or(default_port));
        let idle = std::iter::from_fn(|| self.pool.take(|(other, _)| *other == node))
            .find_map(|(_, mut stream)| stream.resume().then_some(stream));
        let mut stream = idle.map_or_else(|| self.connect(&node, timer), Ok)?;
        let proxy = self.proxy.as_ref().filter(|_| !self.dialer.is_secure());
        let exchanged = Exchange { stream: stream.io(Some(timer)), input: Vec::new(), proxy }.run(request, limit);
        let (response, is_reusable) = exchanged.inspect_err(|_| self.pool.clear())?;
        if is_reusable {
            self.pool.give_back((node, stream));
        }
        Ok(response)
    }
}

struct Exchange<'a, S> {
    stream: S,
    /// Who reads the request, if that is not the server.
    proxy: Option<&'a Proxy>,
    /// Received, and not yet parsed.
    input: Vec<u8>,
}

impl<S: Read + Write> Exchange<'_, S> {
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
        if let Some(authorization) = self.proxy.and_then(|proxy| proxy.authorization.as_ref()) {
            head.headers.insert(header::PROXY_AUTHORIZATION, authorization.parse().map_err(garbled)?);
        }
        let authority = head.uri.authority().filter(|_| self.proxy.is_some() && head.method != Method::CONNECT);
        let (origin, target_at) =
            (authority.map(|authority| format!("http://{authority}")), head.method.as_str().len() + 1);
        let mut call = Call::new(Request::from_parts(head, ())).map_err(garbled)?;
        call.allow_non_standard_methods(true);
        let (mut call, mut output, mut written) = (call.proceed(), vec![0; BUFFER_SIZE], Vec::new());
        while !call.can_proceed() {
            let size = call.write(&mut output).map_err(garbled)?;
            written.extend_from_slice(&output[..size]);
        }
        // A proxy wants the whole URL, and `ureq_proto` writes only its path.
        written.splice(target_at..target_at, origin.unwrap_or_default().bytes());
        self.stream.write_all(&written)?;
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
