//! Messages for people. There is one log a process; `KILN_LOG` says how much goes into it.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::settings;
use crate::sys::process;
use crate::sys::sync::{Mutex, global};
use crate::text::printable;

/// How much a message matters. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// Trouble that costs time, and that someone should look into.
    Warning = 1,
    /// Why a lookup missed.
    Explain = 2,
    /// What happens to each key.
    Debug = 3,
}

/// Receives the messages. It runs on the thread that logs, under no lock, and may use any cache.
pub type Handler = Arc<dyn Fn(Level, &str) + Send + Sync>;

global! { static HANDLER: Mutex<Option<Handler>> = Mutex::new(None); }

const UNREAD: u8 = u8::MAX;
static THRESHOLD: AtomicU8 = AtomicU8::new(UNREAD);

/// Sends messages to `handler`, or with `None` to standard error.
pub fn set_handler(handler: Option<Handler>) {
    let replaced = std::mem::replace(&mut *HANDLER.lock(), handler);
    drop(replaced);
}

#[inline]
pub(crate) fn is_enabled(level: Level) -> bool {
    if THRESHOLD.load(Relaxed) == UNREAD {
        read_threshold();
    }
    level as u8 <= THRESHOLD.load(Relaxed)
}

#[cold]
fn read_threshold() {
    let setting = settings::keyword("KILN_LOG");
    let threshold = match setting.as_str() {
        "off" | "none" | "0" => Some(0),
        "" | "warn" | "warning" => Some(Level::Warning as u8),
        "explain" => Some(Level::Explain as u8),
        "debug" => Some(Level::Debug as u8),
        _ => None,
    };
    if THRESHOLD.swap(threshold.unwrap_or(Level::Warning as u8), Relaxed) == UNREAD && threshold.is_none() {
        write(Level::Warning, format_args!("KILN_LOG={setting} is ignored: use off, warning, explain or debug"));
    }
}

/// Runs host code, so it is never called under a lock.
#[cold]
pub(crate) fn write(level: Level, message: fmt::Arguments<'_>) {
    let (handler, message) = (HANDLER.lock().clone(), printable(&message.to_string()));
    match handler {
        // Warnings are too few to go on for ever.
        Some(handler) if level == Level::Warning => handler(level, &message),
        Some(handler) => unless_nested(|| handler(level, &message)),
        None => {
            let label = if level == Level::Warning { "warning: " } else { "" };
            process::write_to_stderr(&format!("kilncache: {label}{message}\n"));
        }
    }
}

/// Calls a handler, unless this thread is in one: a handler that uses a cache would otherwise call itself for ever.
pub(crate) fn unless_nested(handler: impl FnOnce()) {
    thread_local! { static IN_HANDLER: Cell<bool> = const { Cell::new(false) }; }
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IN_HANDLER.set(false);
        }
    }
    if !IN_HANDLER.replace(true) {
        let _leave = Leave;
        handler();
    }
}

macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        if $crate::log::is_enabled($crate::log::Level::$level) {
            $crate::log::write($crate::log::Level::$level, format_args!($($message)+));
        }
    };
}
pub(crate) use log;
