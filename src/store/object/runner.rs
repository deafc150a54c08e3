//! Runs `reqsign`'s futures on the calling thread, with no runtime.
//!
//! A future that needs a server or a program leaves its errand and yields. `Runner::run` does the errand within the
//! request's timer, and polls again.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::{CommandExecute, CommandOutput, Context, Env, Error, FileRead, HttpSend};
use url::Url;

use super::crypto::Ring;
use crate::settings::clean;
use crate::store::net::{Timer, http};
use crate::sys::sync::Mutex;

const LONGEST_ANSWER: usize = 1 << 20;
/// Where nothing says that there is one: it answers within milliseconds, and away from its cloud never.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

/// The variables that credentials come from, as they were at one moment. One that is blank is not set.
#[derive(Clone, Debug)]
pub struct Variables(pub std::collections::BTreeMap<String, String>);

impl Variables {
    pub fn read() -> Self {
        const STARTS: &str = "AWS_ AZBLOB_ AZURE_ DEFAULT_IDENTITY_ GCE_ GOOGLE_ HOME IDENTITY_ MSI_ NO_GCE_CHECK SYSTEM_ XDG_CONFIG_HOME";
        let text = |bytes: &[u8]| String::from_utf8_lossy(clean(bytes)).into_owned();
        let all =
            std::env::vars_os().map(|(name, value)| (text(name.as_encoded_bytes()), text(value.as_encoded_bytes())));
        Self(
            all.filter(|(name, value)| STARTS.split(' ').any(|start| name.starts_with(start)) && !value.is_empty())
                .collect(),
        )
    }
}

impl Env for Variables {
    fn var(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    fn vars(&self) -> HashMap<String, String> {
        self.0.clone().into_iter().collect()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        self.var("HOME").map(PathBuf::from)
    }
}

type Errand = Box<dyn FnOnce(&Timer<'_>) + Send>;

#[derive(Clone)]
pub struct Trouble {
    pub words: String,
    /// The broker gave no answer, or said that it is busy.
    pub may_pass: bool,
}

#[derive(Default)]
struct Shared {
    errand: Mutex<Option<Errand>>,
    /// The first errand that failed. The chains pass over errors in silence.
    trouble: Mutex<Option<Trouble>>,
    authorities: Option<String>,
    has_broker: bool,
}

#[derive(Clone, Default)]
pub struct Runner(Arc<Shared>);

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Runner")
    }
}

impl Runner {
    /// `authorities` are trusted besides the system's. With `has_broker`, the first server that is asked is known to exist.
    pub fn new(authorities: Option<String>, has_broker: bool) -> Self {
        Self(Arc::new(Shared { authorities, has_broker, ..Shared::default() }))
    }

    pub fn context(&self, variables: Variables) -> Context {
        let context = Context::new().with_env(variables).with_crypto(Ring).with_file_read(self.clone());
        context.with_http_send(self.clone()).with_command_execute(self.clone())
    }

    /// Without a timer, a future that has an errand fails. Its error is dropped, since it may quote a secret.
    pub fn run<T>(
        &self,
        future: impl Future<Output = reqsign_core::Result<T>>,
        timer: Option<&Timer<'_>>,
    ) -> Option<T> {
        let mut future = std::pin::pin!(future);
        loop {
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())) {
                return outcome.ok();
            }
            let errand = self.0.errand.lock().take()?;
            errand(timer?);
        }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.0.trouble.lock().clone()
    }

    fn note(&self, words: String, may_pass: bool) {
        self.0.trouble.lock().get_or_insert(Trouble { words, may_pass: may_pass && self.0.has_broker });
    }

    async fn errand<T: Send + 'static>(&self, errand: impl FnOnce(&Timer<'_>) -> T + Send + 'static) -> T {
        let outcome = Arc::new(Mutex::new(None));
        let place = Arc::clone(&outcome);
        *self.0.errand.lock() = Some(Box::new(move |timer| {
            let done = errand(timer);
            *place.lock() = Some(done);
        }));
        std::future::poll_fn(|_| outcome.lock().take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl FileRead for Runner {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|_| Error::config_invalid("a file cannot be read"))
    }
}

impl HttpSend for Runner {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let url = Url::parse(&request.uri().to_string()).map_err(|_| Error::config_invalid("a URL is malformed"))?;
        let (node, authorities) = (http::node_of(&url), self.0.authorities.clone());
        let (host, trouble) = (node.0.clone(), self.trouble());
        // A later source would give another identity, such as the node's in place of the pod's.
        if trouble.as_ref().is_some_and(|trouble| trouble.may_pass) {
            return Err(Error::unexpected("an earlier source has not answered yet"));
        }
        let is_a_guess = http::is_metadata_service(&node) && (!self.0.has_broker || trouble.is_some());
        let send = move |timer: &Timer<'_>| {
            let timer = timer.within(if is_a_guess { METADATA_TIMEOUT } else { Duration::MAX })?;
            let (head, body) = request.into_parts();
            let client = http::Client::new(&url, authorities.as_deref(), true)?;
            client.send(http::Request::from_parts(head, &body), LONGEST_ANSWER, &timer)
        };
        let response = self.errand(send).await.map_err(|error| {
            self.note(format!("{host}: {error}"), true);
            Error::unexpected("a request failed")
        })?;
        if let status @ 300.. = response.status().as_u16() {
            self.note(format!("{host} answered {status}"), matches!(status, 408 | 429 | 500..));
        }
        Ok(response.map(Bytes::from))
    }
}

impl CommandExecute for Runner {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments);
        match self.errand(move |timer| output_of(command, timer)).await {
            Ok(stdout) => Ok(CommandOutput { status: 0, stdout, stderr: Vec::new() }),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::command_unavailable("no such program")),
            Err(error) => {
                self.note(format!("the program that gives them: {error}"), false);
                Err(Error::unexpected("a program failed"))
            }
        }
    }
}

/// A socket takes the output, so that reading it need not wait for a process that the program has left running.
fn output_of(mut command: Command, timer: &Timer<'_>) -> io::Result<Vec<u8>> {
    let ((ours, theirs), mut output) = (UnixStream::pair()?, Vec::new());
    ours.set_nonblocking(true)?;
    let mut child = command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null()).spawn()?;
    let mut status = None;
    let waited = timer.wait(1, |slice| {
        std::thread::sleep(slice.min(Duration::from_millis(2)));
        status = child.try_wait()?;
        _ = (&ours).take((LONGEST_ANSWER - output.len()) as u64).read_to_end(&mut output);
        Ok(status.is_some())
    });
    waited
        .inspect_err(|error| _ = (error.raw_os_error().is_none()).then(|| child.kill().and_then(|()| child.wait())))?;
    status.filter(|status| !status.success()).map_or(Ok(output), |status| Err(io::Error::other(status.to_string())))
}
