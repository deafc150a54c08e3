//! Connections that keep to a timer, raise no `SIGPIPE`, and are not shared with a child.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustls::ClientConnection;

use super::timer::Timer;
use crate::sys::fork::Uninherited;
use crate::sys::socket::{self, Direction};

/// A connection that was idle for longer may have been dropped on the way, without a word to either end.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);

struct Socket {
    inner: Uninherited<TcpStream>,
    last_transfer: Instant,
    /// Until the server is heard from, it gets a quarter of the time left. The rest is for a try on a new connection.
    is_in_doubt: bool,
}

pub struct Stream {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Does not wait for the connection.
    pub fn start(address: SocketAddr) -> io::Result<Self> {
        let inner = Uninherited::open(|| socket::start_connecting(address))?;
        inner.get()?.set_nodelay(true)?;
        Ok(Self { socket: Socket { inner, last_transfer: Instant::now(), is_in_doubt: false }, tls: None })
    }

    /// Waits for one `share`th of the time that is left.
    pub fn connect(address: SocketAddr, timer: &Timer<'_>, share: u32) -> io::Result<Self> {
        let stream = Self::start(address)?;
        timer.wait(share, |slice| socket::wait(stream.socket.inner.get()?, Direction::Write, slice))?;
        stream.socket.inner.get()?.take_error()?.map_or(Ok(stream), Err)
    }

    pub fn with_tls(self, session: ClientConnection) -> Self {
        Self { tls: Some(Box::new(session)), ..self }
    }

    /// Without a timer, whatever would wait fails with `WouldBlock`.
    pub fn io<'a>(&'a mut self, timer: Option<&'a Timer<'a>>) -> impl Read + Write + 'a {
        Io { socket: TimedSocket { socket: &mut self.socket, timer }, tls: self.tls.as_deref_mut() }
    }

    pub fn silent_for(&self) -> Duration {
        self.socket.last_transfer.elapsed()
    }

    /// Readies an idle stream for a request. False if it is closed, or out of step: it has bytes that answer nothing.
    pub fn resume(&mut self) -> bool {
        let is_in_doubt = self.silent_for() >= TRUSTED_IDLE;
        let is_quiet = self.io(None).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.socket.is_in_doubt = is_in_doubt;
        is_quiet
    }
}

/// Has no vectored writes: those of `TcpStream` may raise `SIGPIPE`.
struct TimedSocket<'a> {
    socket: &'a mut Socket,
    timer: Option<&'a Timer<'a>>,
}

impl TimedSocket<'_> {
    fn transfer(
        &mut self,
        direction: Direction,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let Socket { inner, last_transfer, is_in_doubt } = self.socket;
        let bytes = loop {
            self.timer.map(Timer::left).transpose()?;
            match (transfer(inner.get()?), self.timer) {
                (Err(error), Some(timer)) if error.kind() == ErrorKind::WouldBlock => {
                    timer
                        .wait(if *is_in_doubt { 4 } else { 1 }, |slice| socket::wait(inner.get()?, direction, slice))?;
                }
                (moved, _) => break moved?,
            }
        };
        self.timer.inspect(|timer| timer.credit(bytes));
        *last_transfer = Instant::now();
        *is_in_doubt &= direction == Direction::Write;
        Ok(bytes)
    }
}

impl Read for TimedSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(Direction::Read, |mut socket| socket.read(buffer))
    }
}

impl Write for TimedSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(Direction::Write, |mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Io<'a> {
    socket: TimedSocket<'a>,
    tls: Option<&'a mut ClientConnection>,
}

impl Read for Io<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(*tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Io<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(*tls, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| rustls::Stream::new(*tls, &mut self.socket).flush())
    }
}
