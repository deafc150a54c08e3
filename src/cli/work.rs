//! Doing something to many entries: on several threads, with a progress bar, and going on past failures.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use kilncache::Result;
use kilncache::internal::Escaped;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// Enough to hide a server's latency. Each may hold a whole entry in memory.
const THREADS: usize = 4;
const FAILURES_SHOWN: usize = 10;
const BAR_DELAY: Duration = Duration::from_millis(300);

/// Of a job that comes in batches.
pub struct Progress {
    bar: ProgressBar,
    shown: Once,
}

#[derive(Default)]
pub struct Work {
    /// The first few, and the count of all.
    failures: Mutex<(Vec<String>, usize)>,
    /// The signal that asked the command to stop, or 0.
    signal: Arc<AtomicUsize>,
}

impl Work {
    pub fn fail(&self, error: &dyn Display) {
        let (shown, count) = &mut *self.failures.lock().expect("no thread panics");
        shown.extend((*count < FAILURES_SHOWN).then(|| error.to_string()));
        *count += 1;
    }

    /// Prints the failures, and says whether there were none.
    pub fn finish(self) -> bool {
        let (failures, count) = self.failures.into_inner().expect("no thread panics");
        let more = count.checked_sub(FAILURES_SHOWN + 1).map(|more| format!("and {} more failures", more + 1));
        for failure in failures.iter().chain(&more) {
            _ = writeln!(io::stderr(), "kilncache: {}", Escaped(failure.as_bytes()));
        }
        failures.is_empty()
    }

    /// As [`Self::each`], for a job that would leave a temporary file if it were cut short. The first Ctrl-C lets the jobs
    /// under way finish before it ends the process, and a second one does not.
    pub fn each_to_its_end<T: Sync, R: Send>(
        &self,
        label: &'static str,
        items: &[T],
        job: impl Fn(&T) -> Result<Option<R>> + Sync,
    ) -> Vec<R> {
        let is_fatal = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&is_fatal))
                .and(flag::register(signal, Arc::clone(&is_fatal)))
                .and(flag::register_usize(signal, Arc::clone(&self.signal), signal as usize))
                .expect("these signals can be handled");
        }
        let results = self.each(label, items, job);
        is_fatal.store(true, Relaxed);
        if let signal @ 1.. = self.signal.load(Relaxed) {
            _ = low_level::emulate_default_handler(signal as i32);
        }
        results
    }

    pub fn progress(&self, label: &'static str) -> Progress {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is valid");
        let bar = ProgressBar::hidden().with_style(style).with_message(label).with_finish(ProgressFinish::AndClear);
        bar.set_length(0);
        Progress { bar, shown: Once::new() }
    }

    pub fn each<T: Sync, R: Send>(
        &self,
        label: &'static str,
        items: &[T],
        job: impl Fn(&T) -> Result<Option<R>> + Sync,
    ) -> Vec<R> {
        self.each_of(&self.progress(label), items, job)
    }

    /// What `job` returned for each item, in their order, unless that was a failure or nothing.
    pub fn each_of<T: Sync, R: Send>(
        &self,
        Progress { bar, shown }: &Progress,
        items: &[T],
        job: impl Fn(&T) -> Result<Option<R>> + Sync,
    ) -> Vec<R> {
        bar.inc_length(items.len() as u64);
        let next = AtomicUsize::new(0);
        let worker = || {
            let mut results = Vec::new();
            while self.signal.load(Relaxed) == 0
                && let index = next.fetch_add(1, Relaxed)
                && let Some(item) = items.get(index)
            {
                results
                    .extend(job(item).map_err(|error| self.fail(&error)).ok().flatten().map(|result| (index, result)));
                if bar.elapsed() > BAR_DELAY {
                    // That target draws only on a terminal.
                    shown.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
                }
                bar.inc(1);
            }
            results
        };
        let mut results: Vec<_> = std::thread::scope(|scope| {
            let threads = (0..THREADS.min(items.len())).map(|_| scope.spawn(worker)).collect::<Vec<_>>();
            threads.into_iter().flat_map(|thread| thread.join().expect("no thread panics")).collect()
        });
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
