//! What a build read besides its key, and whether that is still so.
//!
//! A builder tells its [`Build`] what it reads. When the value is published, those notes become [`Dependencies`]: a list of
//! names, each with a digest. A lookup checks that list against its own [`Surroundings`].

mod build;
mod check;
mod dependency;
mod depfile;
mod history;
mod notes;
mod observe;
mod roots;

pub use build::{Build, Habit, Heirs, OpenBuild};
pub use check::{Dependencies, Guard, Surroundings};
pub use dependency::{Dependency, decode_list, encode_list, take_number};
pub use depfile::parse as parse_depfile;
