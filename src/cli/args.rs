//! The command line. These comments are its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use kilncache::settings::{parse_duration, parse_size};

use crate::record::Used;

const NOTES: &str = "\
STORE is a directory, or a URL such as redis://cache or s3://bucket. Left out, it is $KILN_STORE, or else kilncache in the
user's cache directory. With $KILN_SECRET set, only entries signed with it are sound.

The exit code is 0 for success, 1 if verify or copy found damage, diff a difference or doctor a fault,
and 2 for an error.";

const STORE: &str =
    "A directory, or a URL such as redis://cache or s3://bucket [default: $KILN_STORE, or the user's cache]";

/// Looks into kilncache's stores, and looks after them. It is safe beside running jobs.
#[derive(Parser)]
#[command(name = "kilncache", version, after_help = NOTES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command with the cache switched on, and then say what it compiled, loaded and saved
    Run(Run),
    /// Show what a job has compiled, loaded and waited for, the most costly first
    Report {
        /// The file of `run --record`
        record: PathBuf,
        /// Print the timeline as a trace that Perfetto opens
        #[arg(long)]
        trace: bool,
    },
    /// Run gcc, clang or nvcc on one source, unless a store has the output. It needs the Python package
    Compile {
        /// The compiler and its arguments. Its exit code becomes this one's
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Try reading, writing, claims and credentials, and say what is wrong and what to do
    Doctor {
        #[arg(help = STORE)]
        store: Option<OsString>,
    },
    /// Count entries, bytes and build time, by cache name and compat
    Stats {
        #[arg(help = STORE)]
        store: Option<OsString>,
        /// Print Prometheus's text format
        #[arg(long, conflicts_with = "json")]
        prometheus: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// List entries
    #[command(alias = "list")]
    Ls {
        #[arg(help = STORE)]
        store: Option<OsString>,
        #[command(flatten)]
        order: Order,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show an entry with its whole key and its dependencies, or a manifest with its entries
    #[command(allow_missing_positional = true)]
    Show {
        #[arg(help = STORE)]
        store: Option<OsString>,
        /// As ls prints it, or any start of it that no other entry has
        id: OsString,
    },
    /// Say why two entries differ
    #[command(override_usage = "kilncache diff [OPTIONS] [STORE] <ID> <ID>")]
    Diff {
        /// The store, which may be left out, and two ids
        #[arg(num_args = 2..=3, required = true, action = clap::ArgAction::Set, value_name = "ID")]
        words: Vec<OsString>,
    },
    /// Read every entry, and check it as a cache would
    Verify {
        #[arg(help = STORE)]
        store: Option<OsString>,
        /// Remove the damaged entries, so that they are built again, and mend stale manifests
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Remove the entries that pass the filters; with a budget, only the least recently used of them, until they fit it
    Prune {
        #[arg(help = STORE)]
        store: Option<OsString>,
        #[command(flatten)]
        budget: Budget,
        /// Only list what would go
        #[arg(long, short = 'n')]
        dry_run: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Remove all entries, and nothing else
    Clear {
        #[arg(help = STORE)]
        store: Option<OsString>,
        /// Only list what would go
        #[arg(long, short = 'n')]
        dry_run: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Copy the sound entries that another store lacks
    Copy {
        /// A directory, or a URL such as redis://cache or s3://bucket
        from: OsString,
        /// Likewise. A directory is made if its parent exists
        to: OsString,
        /// Accept entries that are not signed, and sign the copies with $KILN_SECRET. TO may then be FROM
        #[arg(long)]
        sign: bool,
        /// Open new files to the group, and to others as far as TO itself is
        #[arg(long)]
        shared: bool,
        #[command(flatten)]
        filter: Filter,
    },
}

#[derive(clap::Args)]
pub struct Run {
    /// The first tier [default: $KILN_STORE, or the user's cache]
    #[arg(long, value_name = "LOCATION")]
    pub store: Option<OsString>,
    /// The tiers behind it, with commas between [default: $KILN_REMOTE]
    #[arg(long, value_name = "LOCATIONS")]
    pub remote: Option<OsString>,
    /// The first tier's budget [default: $KILN_MAX_SIZE]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    /// The frameworks to cache, such as jax,torch,vllm [default: $KILN_ENABLE, or all]
    #[arg(long, value_name = "NAMES")]
    pub enable: Option<OsString>,
    /// Keep in this file what the command compiled, loaded and waited for, with times and reasons
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Fail at the first compile, and say what it is and why
    #[arg(long)]
    pub no_compile: bool,
    /// The command and its arguments. Its exit code becomes this one's
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Of caches with this name. A * stands for any text, and a ? for one character
    #[arg(long, value_name = "PATTERN")]
    pub name: Option<String>,
    /// Of caches with this compat, as in "torch 2.13*"
    #[arg(long, value_name = "PATTERN")]
    pub compat: Option<String>,
    /// That the job with this record has loaded or stored
    #[arg(long, value_name = "FILE", value_parser = Used::parse)]
    pub used_by: Option<Used>,
    /// Unused for this long, as in 7d or 36h. A server knows only when an entry was written
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub older_than: Option<Duration>,
    /// Used within this time
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub newer_than: Option<Duration>,
    /// Larger than this, as in 500k, 10GB or "10 GiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub larger_than: Option<u64>,
    /// Built in no less than this time
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub min_build_time: Option<Duration>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(clap::Args, Default)]
pub struct Budget {
    /// Keep at most this much, as in 10G, 10GB (both 10^10 bytes) or "10 GiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    /// Keep at most this many
    #[arg(long, value_name = "COUNT")]
    pub max_entries: Option<usize>,
}

impl Budget {
    pub fn is_unlimited(&self) -> bool {
        self.max_size.is_none() && self.max_entries.is_none()
    }
}

#[derive(clap::Args)]
pub struct Order {
    /// The youngest, the largest and the slowest come first
    #[arg(long, value_enum, default_value = "age", ignore_case = true)]
    pub sort: Column,
    /// Turn the order round
    #[arg(long, short)]
    pub reverse: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Column {
    Name,
    Compat,
    Age,
    Size,
    BuildTime,
}
