//! Making connections: for a request, which waits for one, and for a probe, which never waits.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::stream::Stream;
use super::timer::Timer;
use crate::sys::process;
use crate::sys::sync::Mutex;

/// A host and a port.
pub type Node = (String, u16);

pub struct Tls {
    config: Arc<ClientConfig>,
    /// Of the certificates that it trusts.
    digest: blake3::Hash,
}

impl Tls {
    /// Trusts the certificates in a PEM file, or else the system's, or both.
    pub fn new(authorities: Option<&str>, also_system: bool) -> io::Result<Self> {
        let mut certificates: Vec<_> = match authorities {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| io::Error::other(format!("the certificates in {path} cannot be read: {error}")))?,
            None => Vec::new(),
        };
        if authorities.is_none() || also_system {
            certificates.extend(rustls_native_certs::load_native_certs().certs);
        }
        let mut hasher = blake3::Hasher::new();
        certificates.iter().for_each(|certificate| _ = hasher.update(certificate));
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(io::Error::other("there is no certificate to trust: name a PEM file with ?ca="));
        }
        #[allow(deprecated)]
        // It lacks post-quantum key exchange. The other provider is a large C library, whose symbols a host may have.
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        // Its cache of sessions has a lock that a `fork` could strand.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self { config: Arc::new(config), digest: hasher.finalize() })
    }
}

pub struct Dialer {
    tls: Option<Tls>,
    /// The host that the user named. A cluster's certificate often names only this, and not the addresses of its nodes.
    seed: Option<String>,
    /// Whether it was the seed that the last certificate named.
    expects_seed: AtomicBool,
    /// Kept for probes, since looking up a name blocks.
    addresses: Mutex<BTreeMap<Node, Vec<SocketAddr>>>,
}

/// Says whom it trusts.
impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.tls.as_ref().map(|tls| tls.digest), &self.seed).fmt(f)
    }
}

fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub fn ip_address(node: &Node) -> Option<IpAddr> {
    without_brackets(&node.0).parse().ok()
}

fn is_bad_certificate(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|error| error.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}

impl Dialer {
    pub fn new(tls: Option<Tls>, seed: Option<String>) -> Self {
        Self { tls, seed, expects_seed: AtomicBool::new(false), addresses: Mutex::default() }
    }

    /// What the node's certificate may name instead of the node.
    fn alias(&self, node: &Node) -> Option<&str> {
        self.seed.as_deref().filter(|&seed| seed != node.0 && ip_address(node).is_some())
    }

    fn secure(&self, stream: Stream, node: &Node, expects_seed: bool) -> io::Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(stream) };
        let name = without_brackets(self.alias(node).filter(|_| expects_seed).unwrap_or(&node.0));
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let session = ClientConnection::new(Arc::clone(&tls.config), name).map_err(io::Error::other)?;
        Ok(stream.with_tls(session))
    }

    /// Without TLS. Looking up a name keeps to the system resolver's own time limits, not to the timer.
    pub fn reach(&self, node: &Node, timer: &Timer<'_>) -> io::Result<Stream> {
        let addresses: Vec<_> = (without_brackets(&node.0), node.1).to_socket_addrs()?.collect();
        self.addresses.lock().insert(node.clone(), addresses.clone());
        let mut connected = Err(ErrorKind::AddrNotAvailable.into());
        for (tried, &address) in addresses.iter().enumerate() {
            let share = if tried + 1 < addresses.len() { 2 } else { 1 };
            connected = connected.or_else(|_| Stream::connect(address, timer, share));
        }
        connected
    }

    #[cfg(feature = "s3")]
    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    pub fn connect(&self, node: &Node, timer: &Timer<'_>) -> io::Result<Stream> {
        self.connect_by(node, timer, || self.reach(node, timer))
    }

    /// `reach` makes a connection that leads to the node.
    pub fn connect_by(
        &self,
        node: &Node,
        timer: &Timer<'_>,
        reach: impl Fn() -> io::Result<Stream>,
    ) -> io::Result<Stream> {
        let connect = |expects_seed| {
            let mut stream = self.secure(reach()?, node, expects_seed)?;
            // Completes the handshake.
            stream.io(Some(timer)).flush()?;
            Ok(stream)
        };
        let expects_seed = self.expects_seed.load(Relaxed);
        connect(expects_seed).or_else(|error| match self.alias(node) {
            Some(_) if is_bad_certificate(&error) => {
                connect(!expects_seed).inspect(|_| self.expects_seed.store(!expects_seed, Relaxed))
            }
            _ => Err(error),
        })
    }

    /// `question` is a request that changes nothing.
    pub fn probe(&self, node: &Node, question: &[u8]) -> Option<Probe> {
        let any = |all: &Vec<SocketAddr>| all.get((process::random() as usize).checked_rem(all.len())?).copied();
        let address =
            ip_address(node).map(|ip| (ip, node.1).into()).or_else(|| self.addresses.lock().get(node).and_then(any))?;
        let stream = self.secure(Stream::start(address).ok()?, node, self.expects_seed.load(Relaxed)).ok()?;
        Some(Probe { stream, unsent: question.into() })
    }
}

/// Finds out whether a server answers, on a connection of its own. It moves on only when somebody polls it.
pub struct Probe {
    stream: Stream,
    unsent: Vec<u8>,
}

impl Probe {
    /// Whether any answer has come, even a refusal. Until it `may_ask`, it only connects.
    pub fn poll(&mut self, may_ask: bool) -> io::Result<bool> {
        let mut stream = self.stream.io(None);
        let mut advance = || {
            stream.flush()?;
            if !may_ask {
                return Ok(false);
            }
            if !self.unsent.is_empty() {
                let sent = stream.write(&self.unsent)?;
                self.unsent.drain(..sent);
            }
            stream.read_exact(&mut [0]).map(|()| true)
        };
        advance().or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(false) } else { Err(error) })
    }

    pub fn silent_for(&self) -> Duration {
        self.stream.silent_for()
    }
}
