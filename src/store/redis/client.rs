//! Commands to a Valkey or Redis server. A cluster shows itself by its first redirection.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Parser, RedisError, Value, cmd};

use crate::deadline::Deadline;
use crate::settings::clean;
use crate::store::net::pool::Pool;
use crate::store::net::{Access, Dialer, Failure, Node, Policy, Stream, Timer, answered, is_hang_up};
use crate::sys::fork;
use crate::sys::sync::Mutex;

#[derive(Debug)]
pub struct Server {
    pub seed: Node,
    pub dialer: Dialer,
    /// The user, if any, and the password.
    pub login: Vec<String>,
    /// Has the password, which may be a token that rotates. `login` is then only the user.
    pub password_file: Option<String>,
    pub database: u32,
}

impl Server {
    fn login(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut login: Vec<Vec<u8>> = self.login.iter().map(|word| word.clone().into()).collect();
        if let Some(path) = &self.password_file {
            let unread = |error: io::Error| io::Error::new(error.kind(), format!("password_file: {error}"));
            login.push(clean(&std::fs::read(path).map_err(unread)?).into());
        }
        Ok(login)
    }
}

struct Connection {
    node: Arc<Node>,
    stream: Stream,
}

/// Far more than any command here asks for.
const LONGEST_REPLY: u64 = 64 << 20;

impl Connection {
    fn exchange(&mut self, commands: &[&Cmd], timer: &Timer<'_>) -> io::Result<Vec<Value>> {
        let (mut request, mut stream, mut parser) = (Vec::new(), self.stream.io(Some(timer)), Parser::new());
        commands.iter().for_each(|command| command.write_packed_command(&mut request));
        stream.write_all(&request)?;
        stream.flush()?;
        let mut read = || match parser.parse_value((&mut stream).take(LONGEST_REPLY)).map_err(unreadable)? {
            // The server says this unasked, and hangs up.
            Value::ServerError(error)
                if error.details().is_some_and(|text| text.starts_with("max number of clients")) =>
            {
                Err(answered(ErrorKind::QuotaExceeded, "that it is at its limit of clients: raise maxclients"))
            }
            reply => Ok(reply),
        };
        let replies = commands.iter().map(|_| read()).collect::<io::Result<_>>()?;
        if parser.parse_value(io::empty()).is_ok() {
            return Err(answered(ErrorKind::InvalidData, "more than it was asked"));
        }
        Ok(replies)
    }
}

/// The parser's own messages quote the answer, which may hold a password.
fn unreadable(error: RedisError) -> io::Error {
    if error.is_io_error() && !error.is_connection_dropped() {
        io::Error::new(if error.is_timeout() { ErrorKind::TimedOut } else { ErrorKind::Other }, error.to_string())
    } else {
        io::Error::new(ErrorKind::UnexpectedEof, "the answer broke off, or is not in Redis's protocol")
    }
}

#[derive(Default)]
struct Routes {
    slots: Vec<(RangeInclusive<u16>, Node)>,
    /// Every node that the cluster has named, the next to ask first.
    others: Vec<Node>,
}

pub struct Client {
    server: Server,
    pub policy: Policy,
    pool: Pool<Connection>,
    /// The connections that a server has answered on, idle or in use, each with its `fork::generation`.
    accepted: Mutex<Vec<(u32, Weak<Node>)>>,
    routes: Mutex<Routes>,
}

pub fn script(source: &str, keys: &[&str]) -> Cmd {
    let mut command = cmd("EVAL");
    command.arg(source).arg(keys.len()).arg(keys);
    command
}

fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map_or(key, |(tag, _)| tag);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16_384
}

/// A node may leave its host out, or not know it.
fn node_named(host: &str, port: u16, asked: &Node) -> Node {
    (if matches!(host, "" | "?") { &asked.0 } else { host }.into(), port)
}

/// Where a cluster sends a command, and whether the slot is there for good.
fn redirection(reply: &Value, asked: &Node) -> Option<(Node, bool)> {
    let Value::ServerError(error) = reply else { return None };
    let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    let node = node_named(host, port.parse().ok()?, asked);
    matches!(error.code(), "ASK" | "MOVED").then(|| (node, error.code() == "MOVED"))
}

pub fn convert<T: FromRedisValue>(reply: Value) -> Result<T, Failure> {
    let Value::ServerError(error) = reply else {
        return T::from_redis_value(reply)
            .map_err(|_| Failure::Refused(answered(ErrorKind::InvalidData, "in an unknown form")));
    };
    let answer = format!("{} {}", error.code(), error.details().unwrap_or_default());
    Err(match error.code() {
        "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "BUSY" | "MASTERDOWN" | "MOVED" | "ASK" => {
            Failure::Busy(answered(ErrorKind::ResourceBusy, &answer))
        }
        "READONLY" => Failure::Refused(answered(ErrorKind::ReadOnlyFilesystem, &answer)),
        "NOAUTH" | "NOPERM" => Failure::Refused(answered(ErrorKind::PermissionDenied, &answer)),
        _ => Failure::Refused(answered(ErrorKind::Other, &answer)),
    })
}

impl Client {
    pub fn new(server: Server, policy: Policy) -> Self {
        Self { server, policy, pool: Pool::new(), accepted: Mutex::default(), routes: Mutex::default() }
    }

    /// See [`Policy::call`].
    pub fn call<T>(
        &self,
        access: Access,
        deadline: Deadline<'_>,
        request: impl FnMut(&Timer<'_>) -> Result<T, Failure>,
    ) -> io::Result<T> {
        self.policy.call(
            access,
            deadline,
            || self.server.dialer.probe(&self.node_for(0), b"*1\r\n$4\r\nPING\r\n"),
            request,
        )
    }

    fn connect(&self, node: &Node, timer: &Timer<'_>) -> Result<Connection, Failure> {
        let (Server { dialer, database, .. }, login) = (&self.server, self.server.login().map_err(Failure::Refused)?);
        let stream = dialer.connect(node, timer)?;
        let mut connection = Connection { node: Arc::new(node.clone()), stream };
        if !login.is_empty()
            && let [Value::ServerError(_)] = connection.exchange(&[cmd("AUTH").arg(login)], timer)?[..]
        {
            // Its message may quote the password.
            return Err(Failure::Refused(answered(
                ErrorKind::PermissionDenied,
                "that the user or the password is wrong",
            )));
        }
        if *database != 0 {
            convert::<()>(connection.exchange(&[cmd("SELECT").arg(database)], timer)?.remove(0))?;
        }
        Ok(connection)
    }

    /// `read` is given one reply for each command.
    pub fn exchange<T>(
        &self,
        node: &Node,
        commands: &[&Cmd],
        timer: &Timer<'_>,
        read: impl FnOnce(Vec<Value>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let idle = std::iter::from_fn(|| self.pool.take(|idle| *idle.node == *node))
            .find_map(|mut idle| idle.stream.resume().then_some(idle));
        let is_new = idle.is_none();
        let exchanged = idle.map_or_else(|| self.connect(node, timer), Ok).and_then(|mut connection| {
            let replies = connection.exchange(commands, timer)?;
            Ok((connection, replies))
        });
        let (connection, replies) = exchanged.map_err(|failure| self.after_failure(node, failure, is_new))?;
        if is_new {
            let mut accepted = self.accepted.lock();
            accepted.retain(|(_, node)| node.strong_count() > 0);
            accepted.push((fork::generation(), Arc::downgrade(&connection.node)));
        }
        let outcome = read(replies);
        // A reply in the wrong form may be to another request. The address of a demoted primary may lead to the new one.
        // A new connection may have a newer token.
        let kind = outcome.as_ref().err().map(|failure| failure.error().kind());
        if !matches!(kind, Some(ErrorKind::InvalidData | ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied)) {
            self.pool.give_back(connection);
        }
        outcome
    }

    fn has_connection_to(&self, node: &Node) -> bool {
        let is_to_node = |other: &Weak<Node>| other.upgrade().is_some_and(|other| *other == *node);
        self.accepted.lock().iter().any(|(generation, other)| *generation == fork::generation() && is_to_node(other))
    }

    fn after_failure(&self, node: &Node, failure: Failure, is_new: bool) -> Failure {
        let is_full = failure.error().kind() == ErrorKind::QuotaExceeded;
        // Over TLS a full server only hangs up. Another thread will soon be done with its connection.
        if (is_full || is_new && is_hang_up(failure.error())) && self.has_connection_to(node) {
            return Failure::Throttled {
                error: failure.into_error(),
                pause: Duration::from_millis(20),
                tries: u32::MAX,
            };
        }
        if is_full {
            return Failure::Busy(failure.into_error());
        }
        // The next try asks another node, which knows of any failover.
        self.pool.clear();
        let Routes { slots, others } = &mut *self.routes.lock();
        slots.clear();
        others.sort_by_key(|other| other == node);
        failure
    }

    fn node_for(&self, slot: u16) -> Node {
        let routes = self.routes.lock();
        let owner = routes.slots.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node);
        owner.or(routes.others.first()).unwrap_or(&self.server.seed).clone()
    }

    /// Runs a command whose keys all have the hash tag of `key`.
    pub fn run<T: FromRedisValue>(
        &self,
        access: Access,
        key: &str,
        command: &Cmd,
        deadline: Deadline<'_>,
    ) -> io::Result<T> {
        const MOST_REDIRECTIONS: u32 = 3;
        self.call(access, deadline, |timer| {
            let (mut node, mut is_owner, mut redirections) = (self.node_for(slot_of(key)), true, 0);
            loop {
                let commands: &[&Cmd] = if is_owner { &[command] } else { &[&cmd("ASKING"), command] };
                let next = self.exchange(&node, commands, timer, |mut replies| {
                    let reply = replies.remove(commands.len() - 1);
                    match redirection(&reply, &node).filter(|_| redirections < MOST_REDIRECTIONS) {
                        Some(elsewhere) => Ok(ControlFlow::Continue(elsewhere)),
                        None => convert(reply).map(ControlFlow::Break),
                    }
                })?;
                (node, is_owner) = match next {
                    ControlFlow::Continue(elsewhere) => elsewhere,
                    ControlFlow::Break(answer) => return Ok(answer),
                };
                redirections += 1;
                if is_owner {
                    self.learn_routes(&node, timer)?;
                }
            }
        })
    }

    /// Returns the primaries: outside a cluster, the node itself.
    fn learn_routes(&self, asked: &Node, timer: &Timer<'_>) -> Result<Vec<Node>, Failure> {
        let Value::Array(rows) = self.exchange(asked, &[cmd("CLUSTER").arg("SLOTS")], timer, Ok)?.remove(0) else {
            return Ok(vec![asked.clone()]);
        };
        let node_in = |description: &Value| {
            let [host, Value::Int(port), ..] = description.as_sequence()? else { return None };
            Some(node_named(&String::from_redis_value_ref(host).unwrap_or_default(), *port as u16, asked))
        };
        let mut routes = Routes::default();
        for row in &rows {
            let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = row.as_sequence() else { continue };
            routes.slots.extend(nodes.first().and_then(node_in).map(|node| (*first as u16..=*last as u16, node)));
            routes.others.extend(nodes.iter().filter_map(node_in));
        }
        routes.others.push(self.server.seed.clone());
        let mut primaries: Vec<_> = routes.slots.iter().map(|(_, node)| node.clone()).collect();
        primaries.sort();
        primaries.dedup();
        *self.routes.lock() = routes;
        Ok(primaries)
    }

    /// A connection that is silent until the channel has a message. A failure is no fault: the caller can poll.
    pub fn subscribe(&self, channel: &str, deadline: Deadline<'_>) -> Option<Stream> {
        let timer = Timer::new(self.policy.timeout, deadline);
        let mut connection = self.connect(&self.node_for(slot_of(channel)), &timer).ok()?;
        let replies = connection.exchange(&[cmd("SUBSCRIBE").arg(channel)], &timer).ok()?;
        matches!(replies[..], [Value::Array(_)]).then_some(connection.stream)
    }

    pub fn primaries(&self, deadline: Deadline<'_>) -> io::Result<Vec<Node>> {
        self.call(Access::Read, deadline, |timer| self.learn_routes(&self.node_for(0), timer))
    }
}
