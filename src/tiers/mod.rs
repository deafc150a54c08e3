//! One cache's stores, in the order attached. They deal in keys and bytes, and know no value type.
//!
//! A miss uses a [`Search`] to load an entry or to claim its key, and an [`Upload`] to store a new one and release the
//! claims. The locks here may be taken under the cache's, and never the other way round.

mod claims;
mod findings;
mod key_list;
mod listing_turn;
mod pace;
mod pending;
mod reading;
mod rejected;
mod search;
#[cfg(all(test, feature = "s3"))]
mod simulation;
mod stack;
mod survey;
mod tier;
mod upload;
mod write;

pub use claims::{Claims, Ending};
pub use findings::{Findings, Obstacle};
pub use key_list::{KeyList, ListedKey};
pub use pending::Keyed;
pub use reading::Reading;
pub use search::{MOST_BUILDS_AWAITED, Search, Step};
pub use stack::{Stores, Tiers};
pub use survey::Survey;
pub use tier::StoreStats;
pub use upload::{Built, Upload};
