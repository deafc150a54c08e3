//! Connections that keep a deadline however slowly the server drips, raise no `SIGPIPE`, and are not shared with a child.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use crate::sys::fork::Uninherited;
use crate::sys::socket::{self, Direction};

/// In bytes a second. A transfer at least this fast never runs out of time.
const SLOWEST_TRANSFER: f64 = 256.0 * 1024.0;
/// In bytes a second. A server may pause for this much longer, to digest what it was sent.
const SLOWEST_SERVER: f64 = 64.0 * 1024.0 * 1024.0;
/// A connection that was idle for longer may have been dropped on the way, without a word to either end.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    longest_pause: Duration,
}

thread_local! {
    /// Of the request that this thread is making. The clients in between have no way to pass it down.
    static DEADLINE: Cell<Option<Deadline>> = const { Cell::new(None) };
}

pub fn within<R>(timeout: Duration, request: impl FnOnce() -> R) -> R {
    DEADLINE.set(Some(Deadline { at: Instant::now() + timeout, longest_pause: timeout }));
    request()
}

pub fn time_left() -> io::Result<Duration> {
    let left = DEADLINE.get().and_then(|deadline| deadline.at.checked_duration_since(Instant::now()));
    left.filter(|left| !left.is_zero()).ok_or_else(timed_out)
}

fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the server did not answer in time")
}

/// Whether the server closed the connection in the middle of a request.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof)
}

fn credit(bytes: usize) {
    let time_at = |rate: f64| Duration::from_secs_f64(bytes as f64 / rate);
    DEADLINE.set(DEADLINE.get().map(|Deadline { at, longest_pause }| {
        let longest_pause = longest_pause + time_at(SLOWEST_SERVER);
        Deadline { at: (at + time_at(SLOWEST_TRANSFER)).min(Instant::now() + longest_pause), longest_pause }
    }));
}

/// How long a read or a write waits for the server.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// It fails with `WouldBlock`.
    Never,
    /// Until the server is heard from, for a quarter of the time left. The rest is for a try on a new connection.
    Briefly,
    UntilDeadline,
}

/// Has no vectored writes: those of `TcpStream` may raise `SIGPIPE`.
pub struct Socket {
    inner: Uninherited<TcpStream>,
    wait: Wait,
    last_transfer: Instant,
}

impl Socket {
    /// A socket that never waits, not even to connect.
    pub fn start(address: SocketAddr) -> io::Result<Self> {
        let inner = Uninherited::open(|| socket::start_connecting(address))?;
        inner.get()?.set_nodelay(true)?;
        Ok(Self { inner, wait: Wait::Never, last_transfer: Instant::now() })
    }

    pub fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let socket = Self { wait: Wait::UntilDeadline, ..Self::start(address)? };
        if !socket.becomes_ready(Direction::Write, timeout)? {
            return Err(timed_out());
        }
        socket.inner.get()?.take_error()?.map_or(Ok(socket), Err)
    }

    pub fn silent_for(&self) -> Duration {
        self.last_transfer.elapsed()
    }

    fn becomes_ready(&self, direction: Direction, timeout: Duration) -> io::Result<bool> {
        let started = Instant::now();
        while let Some(left) = timeout.checked_sub(started.elapsed()) {
            if socket::wait(self.inner.get()?, direction, left)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn transfer(
        &mut self,
        direction: Direction,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.wait == Wait::Never {
            return transfer(self.inner.get()?).inspect(|_| self.last_transfer = Instant::now());
        }
        let bytes = loop {
            let left = time_left()?;
            match transfer(self.inner.get()?) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                moved => break moved?,
            }
            if !self.becomes_ready(direction, if self.wait == Wait::Briefly { left / 4 } else { left })? {
                return Err(timed_out());
            }
        };
        credit(bytes);
        self.last_transfer = Instant::now();
        if direction == Direction::Read {
            self.wait = Wait::UntilDeadline;
        }
        Ok(bytes)
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(Direction::Read, |mut socket| socket.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(Direction::Write, |mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Stream {
    Plain(Socket),
    Secure(Box<StreamOwned<ClientConnection, Socket>>),
}

impl Stream {
    pub fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => &mut stream.sock,
        }
    }

    /// Readies an idle stream for a request. False if it is closed, or out of step: it has bytes that answer nothing.
    pub fn resume(&mut self) -> bool {
        let is_trusted = self.socket().silent_for() < TRUSTED_IDLE;
        self.socket().wait = Wait::Never;
        let is_quiet = self.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.socket().wait = if is_trusted { Wait::UntilDeadline } else { Wait::Briefly };
        is_quiet
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Secure(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Secure(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Secure(stream) => stream.flush(),
        }
    }
}
