//! A store in Valkey or Redis.
//!
//! An entry is one hash, so that it expires and is evicted whole: `size`, its bytes in the fields `0`, `1` and so on, since
//! a value has a limit and a long one stalls the server, and `head`, a copy of its start. An entry of several chunks is
//! filled under another key and renamed. All keys of one entry have one hash tag, and so one node of a cluster.

mod client;
mod lease;

use std::io;
use std::sync::Arc;

use client::{Client, Server, convert, script};
use lease::KeyLease;
use redis::{Cmd, cmd};

use super::address::Address;
use super::backend::{Backend, Lease, Listed, Opened, Visit};
use super::net::{Access, Dialer, Node, Policy, Tls, new_token, pool};
use super::{Id, StoreOptions, format};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::sys::pages;

const CHUNK_SIZE: usize = 4 << 20;
const HEAD_SIZE: usize = 4096;

/// For an entry of one chunk. It names one key, since a cluster refuses a command with two while their slot migrates.
/// `HSET` is its first write, since only that is checked against `maxmemory`.
///
/// The arguments: the head, the entry, whether to replace, and the expiry or 0.
const WRITE: &str = "
    if ARGV[3] == '0' and redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
    redis.call('HSET', KEYS[1], 'size', #ARGV[2], 'head', ARGV[1], '0', ARGV[2])
    for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
        if field ~= 'size' and field ~= 'head' and field ~= '0' then redis.call('HDEL', KEYS[1], field) end
    end
    if ARGV[4] == '0' then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], ARGV[4]) end
    return 1";

/// Returns 0 for an entry that cannot fit, since filling it would evict all others. A user may lack the right to `INFO`.
///
/// The arguments: the size, and the head.
const BEGIN: &str = "
    local most = tonumber(string.match(tostring(redis.pcall('INFO', 'memory')), '%smaxmemory:(%d+)') or 0)
    if most > 0 and tonumber(ARGV[1]) > most then return 0 end
    redis.call('HSET', KEYS[1], 'size', ARGV[1], 'head', ARGV[2])
    return redis.call('EXPIRE', KEYS[1], 3600)";

/// The arguments: how many fields there should be, whether to replace, and the expiry or 0.
const COMMIT: &str = "
    local outcome = 1
    if redis.call('HLEN', KEYS[1]) ~= tonumber(ARGV[1]) then outcome = redis.error_reply('OOM the entry was evicted')
    elseif ARGV[2] == '0' and redis.call('EXISTS', KEYS[2]) == 1 then outcome = 0 end
    if outcome ~= 1 then redis.call('DEL', KEYS[1]) return outcome end
    redis.call('RENAME', KEYS[1], KEYS[2])
    if ARGV[3] == '0' then redis.call('PERSIST', KEYS[2]) else redis.call('PEXPIRE', KEYS[2], ARGV[3]) end
    return 1";

/// The arguments: the bytes of the version, and where they end in an entry.
const REMOVE_VERSION: &str = "
    for _, field in ipairs({'head', '0'}) do
        local start, last = redis.call('HGET', KEYS[1], field) or '', tonumber(ARGV[2])
        local version = #start < last and string.rep('\\0', 8) or string.sub(start, last - 7, last)
        if version == ARGV[1] then return redis.call('DEL', KEYS[1]) end
    end
    return 0";

struct Redis {
    client: Arc<Client>,
    prefix: String,
    /// Counted from an entry's last use by a process that may write. 0: none.
    expire_ms: u64,
}

pub fn open(mut address: Address, options: &StoreOptions) -> Result<Opened> {
    let is_secure = matches!(&*address.scheme, "rediss" | "valkeys");
    let policy = Policy::take_from(&mut address)?;
    let expire = address.take_duration("expire")?.filter(|_| !options.read_only);
    let (prefix, authorities) = (address.take("prefix").unwrap_or("kilncache:".into()), address.take("ca"));
    let password_file = address.take("password_file");
    if password_file.is_some() && address.login.as_ref().is_some_and(|(_, password)| password.is_some()) {
        return Err(Error::invalid("location has both a password and a password_file: write USER@ without a colon"));
    }
    address.check_rest("prefix, expire, password_file, timeout, lease, compress and ca")?;
    if prefix.contains(['{', '}']) {
        return Err(Error::invalid("location: prefix has a brace, which would put every entry on one node"));
    }
    if authorities.is_some() && !is_secure {
        return Err(Error::invalid("location has a ca, but no TLS: use rediss:// or valkeys://"));
    }
    let url = url::Url::parse(&format!("redis://{}", address.host)).ok().filter(url::Url::has_host);
    let url = url.ok_or_else(|| Error::invalid("location has no valid host and port, as in redis://cache:6379"))?;
    let seed = (url.host_str().unwrap_or_default().to_lowercase(), url.port().unwrap_or(6379));
    let database = if address.path.is_empty() { Ok(0) } else { address.path.parse() };
    let database =
        database.map_err(|_| Error::invalid("location: the path is a database's number; use ?prefix= for a name"))?;
    let login =
        address.login.into_iter().flat_map(|(user, password)| [Some(user).filter(|user| !user.is_empty()), password]);
    let name =
        format!("{}://{}:{}/{database}?prefix={prefix}", if is_secure { "rediss" } else { "redis" }, seed.0, seed.1);
    let backend =
        is_secure.then(|| Tls::new(authorities.as_deref(), false)).transpose().map(|tls| -> Box<dyn Backend> {
            let dialer = Dialer::new(tls, Some(seed.0.clone()));
            let server = Server { seed, dialer, login: login.flatten().collect(), password_file, database };
            // A server may refuse one prefix, which must not open the breaker of another.
            let settings = (format!("{server:?}"), &prefix, policy.timeout, policy.lease);
            let client = pool::share(settings, Client::new(server, policy));
            Box::new(Redis {
                client,
                prefix,
                expire_ms: expire.map_or(0, |expire| expire.as_millis().min(1 << 50) as u64),
            })
        });
    Ok(Opened { name, backend })
}

impl Redis {
    fn key(&self, id: Id) -> String {
        format!("{}{{{:032x}}}-{:016x}", self.prefix, id.key, id.scope)
    }

    fn field(&self, key: &str, field: impl redis::ToRedisArgs, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        self.client.run(Access::Read, key, cmd("HGET").arg(key).arg(field), deadline)
    }

    /// One page of a node's keys, and the cursor of the next, which is 0 after the last.
    fn scan(&self, node: &Node, pattern: &str, cursor: u64, deadline: Deadline<'_>) -> io::Result<(u64, Vec<Listed>)> {
        self.client.call(Access::Read, deadline, |timer| {
            let mut scan = cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
            let (next, keys): (u64, Vec<Vec<u8>>) =
                self.client.exchange(node, &[&scan], timer, |mut replies| convert(replies.remove(0)))?;
            let id_in = |key: &[u8]| {
                let key = str::from_utf8(key).ok()?;
                Id::parse(&key.strip_prefix(&self.prefix)?.replace(['{', '}'], "")).filter(|&id| self.key(id) == key)
            };
            let ids: Vec<_> = keys.iter().filter_map(|key| id_in(key)).collect();
            let queries: Vec<_> = ids.iter().map(|&id| Cmd::hget(self.key(id), "size")).collect();
            let sizes = self.client.exchange(node, &queries.iter().collect::<Vec<_>>(), timer, Ok)?;
            let listed = |(id, size)| Some(Listed { id, size: convert(size).ok()?, used: None });
            Ok((next, ids.into_iter().zip(sizes).filter_map(listed).collect()))
        })
    }
}

impl Backend for Redis {
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        let key = self.key(id);
        let first: (Option<Vec<u8>>, Option<Vec<u8>>) =
            self.client.run(Access::Read, &key, cmd("HMGET").arg(&key).arg("size").arg(0), deadline)?;
        let (Some(size), Some(mut entry)) = first else { return Ok(first.0.or(first.1).map(|_| Vec::new())) };
        let size =
            format::check_head(&entry).ok().filter(|whole| whole.to_string().as_bytes() == size).unwrap_or(0) as usize;
        for number in 1..size.div_ceil(CHUNK_SIZE) {
            // Without the chunk, the entry has just gone or been replaced, or it is damaged.
            let Some(chunk) = self.field(&key, number, deadline)? else { break };
            let missing = size.saturating_sub(entry.len());
            pages::reserve(&mut entry, missing)?;
            entry.extend_from_slice(&chunk);
        }
        let has_changed = |field: &str| {
            let start = self.field(&key, field, deadline)?;
            io::Result::Ok(start.is_none_or(|start| format::version(&start) != format::version(&entry)))
        };
        // Replaced between two chunks. The head is quicker to ask for, but may itself be damaged.
        if size > CHUNK_SIZE && has_changed("head")? && has_changed("0")? {
            return Ok(None);
        }
        if self.expire_ms != 0 {
            _ = self.client.run::<()>(Access::Upkeep, &key, cmd("PEXPIRE").arg(&key).arg(self.expire_ms), deadline);
        }
        Ok(Some(entry))
    }

    fn get_start(&self, id: Id, size: usize, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        match size {
            ..=HEAD_SIZE => self.field(&self.key(id), "head", deadline),
            _ if size <= CHUNK_SIZE => self.field(&self.key(id), 0, deadline),
            _ => self.get(id, deadline),
        }
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        let key = self.key(id);
        let (head, chunks) = (&entry[..entry.len().min(HEAD_SIZE)], entry.chunks(CHUNK_SIZE));
        if chunks.len() <= 1 {
            let mut write = script(WRITE, &[&key]);
            write.arg(head).arg(entry).arg(u8::from(replace)).arg(self.expire_ms);
            return self.client.run(Access::Write, &key, &write, deadline);
        }
        let draft = format!("{key}.{}.tmp", new_token());
        let mut commit = script(COMMIT, &[&draft, &key]);
        commit.arg(chunks.len() + 2).arg(u8::from(replace)).arg(self.expire_ms);
        let mut begin = script(BEGIN, &[&draft]);
        let fits: bool = self.client.run(Access::Write, &key, begin.arg(entry.len()).arg(head), deadline)?;
        if !fits {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "an entry is larger than the server's maxmemory"));
        }
        let filled = chunks.enumerate().try_for_each(|(number, chunk)| {
            self.client.run::<()>(Access::Write, &key, cmd("HSET").arg(&draft).arg(number).arg(chunk), deadline)
        });
        filled.inspect_err(|_| _ = self.client.run::<()>(Access::Upkeep, &key, cmd("DEL").arg(&draft), deadline))?;
        self.client.run(Access::Write, &key, &commit, deadline)
    }

    fn put_hint(&self, name: Id, entry: Id, deadline: Deadline<'_>) -> io::Result<()> {
        let key = format!("{}.hint", self.key(name));
        let mut write = script(WRITE, &[&key]);
        write.arg("").arg(entry.to_string()).arg(1).arg(self.expire_ms);
        self.client.run(Access::Upkeep, &key, &write, deadline)
    }

    fn get_hint(&self, name: Id, deadline: Deadline<'_>) -> io::Result<Option<Id>> {
        Ok(self.field(&format!("{}.hint", self.key(name)), 0, deadline)?.as_deref().and_then(Id::from_hint))
    }

    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        let key = self.key(id);
        self.client.run(Access::Upkeep, &key, &Cmd::del(&key), deadline)
    }

    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        let key = self.key(id);
        let mut command = script(REMOVE_VERSION, &[&key]);
        self.client.run(
            Access::Upkeep,
            &key,
            command.arg(&version.to_le_bytes()[..]).arg(format::VERSION_END),
            deadline,
        )
    }

    fn list(&self, key: Option<u128>, visit: Visit<'_>, deadline: Deadline<'_>) -> io::Result<()> {
        let escape = |character| ["*?[]\\".contains(character).then_some('\\'), Some(character)];
        let prefix: String = self.prefix.chars().flat_map(escape).flatten().collect();
        let pattern = format!("{prefix}{{{}*", key.map(|key| format!("{key:032x}")).unwrap_or_default());
        for node in self.client.primaries(deadline)? {
            let mut cursor = Some(0);
            while let Some(at) = cursor {
                let (next, page) = self.scan(&node, &pattern, at, deadline)?;
                if visit(page).is_break() {
                    return Ok(());
                }
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(())
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        Ok(Some(Box::new(KeyLease::new(Arc::clone(&self.client), self.key(id) + ".lease"))))
    }
}
