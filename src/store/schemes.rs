//! The kinds of store that a URL can name. `docs/adding-a-store.md` says how to add one.

use super::address::Address;
use super::backend::Opened;
use super::options::StoreOptions;
use crate::error::Result;

/// Fails only for a malformed location, and connects to nothing yet.
pub type Open = fn(Address, &StoreOptions) -> Result<Opened>;

/// `None` in a build without the feature.
macro_rules! with_feature {
    ($feature:literal, $open:path) => {{
        #[cfg(feature = $feature)]
        let open = Some($open as Open);
        #[cfg(not(feature = $feature))]
        let open = None;
        open
    }};
}

const SCHEMES: &[(&[&str], Option<Open>)] = &[
    (&["redis", "rediss", "valkey", "valkeys"], with_feature!("redis", super::redis::open)),
    (&["s3"], with_feature!("s3", super::object::s3::open)),
    (&["gs", "gcs"], with_feature!("s3", super::object::gcs::open)),
    (&["az", "azure"], with_feature!("s3", super::object::azure::open)),
    (&["http", "https"], with_feature!("s3", super::object::web::open)),
    #[cfg(test)]
    (&["toy"], Some(super::toy::open)),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    SCHEMES.iter().flat_map(|(names, _)| names.iter().copied())
}

/// `None` for an unknown scheme, and `Some(None)` for one that this build leaves out.
pub fn find(scheme: &str) -> Option<Option<Open>> {
    SCHEMES.iter().find(|(names, _)| names.contains(&scheme)).map(|&(_, open)| open)
}
