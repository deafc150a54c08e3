//! Keys: what a cache compares, and the ways to make one.

mod anchor;
mod borrowed;
mod builder;
mod content;
mod encoding;
mod fields;
mod fingerprint;
mod hashed;
mod host;
mod print;
pub mod records;
mod tensor;

pub use anchor::Anchor;
pub use borrowed::{Key, KeyKind, Link, MAX_KEY_SIZE, MORE_OWNERS, Shape};
pub use builder::{KeyBuilder, Scalar, Unpacking};
pub use fields::{Difference, Field, differences};
pub use fingerprint::Fingerprint;
pub use hashed::{Hashed, KeyHasher, MOST_COMPARED_INLINE, NumberHasher, OwnedKey, SHORT_KEYS, same_bytes};
pub use host::{HostKey, Interned, Interner};
pub use tensor::{Tensor, TensorState};
