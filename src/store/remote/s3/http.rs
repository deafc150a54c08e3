//! HTTP over the connections of `net`. `ureq`'s own have no deadline that grows with a transfer, and its resolver starts a
//! thread for each request.

use std::fmt;
use std::io::{Read, Write};
use std::sync::Arc;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};
use ureq::{Agent, Error};

use super::super::dial::Dialer;
use super::super::net::Stream;

/// Follows no redirect and uses no proxy.
pub fn agent(dialer: Arc<Dialer>) -> Agent {
    let config = Config::builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let config = config.user_agent(concat!("kilncache/", env!("CARGO_PKG_VERSION"))).build();
    Agent::with_parts(config, Dial(dialer), LeftToDialer)
}

#[derive(Debug)]
struct LeftToDialer;

impl Resolver for LeftToDialer {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut unused = self.empty();
        unused.push(([0; 4], 0).into());
        Ok(unused)
    }
}

#[derive(Debug)]
struct Dial(Arc<Dialer>);

impl Connector for Dial {
    type Out = Line;

    fn connect(&self, details: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<Line>, Error> {
        let is_tls = details.needs_tls();
        let port = details.uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let stream = self.0.connect(&(details.uri.host().unwrap_or_default().into(), port))?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Line { stream, buffers, is_tls }))
    }
}

struct Line {
    stream: Stream,
    buffers: LazyBuffers,
    is_tls: bool,
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Line")
    }
}

impl Transport for Line {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// `ureq` asks before it keeps a connection, and again before it uses one that it kept.
    fn is_open(&mut self) -> bool {
        self.stream.resume()
    }

    fn is_tls(&self) -> bool {
        self.is_tls
    }
}
