//! The C ABI. It checks arguments, catches panics and holds no logic.
//!
//! The comments on exported items become `include/kilncache.h`, whose first lines state what every call may assume of
//! its pointers. That contract is the reason behind each `unsafe` block here.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;

mod status;

mod errors;

mod bytes;

mod value;

mod directory;

mod refs;

mod executor;

mod cache;

mod owner;

mod host_key;

mod request;

mod hot;

mod lookup;

mod ticket;

mod dependencies;

mod background;

mod stats;

mod store;

mod host_store;

mod key;

mod tensor;

mod dispatch;

mod events;

mod report;

mod trie;

mod cursor;

mod log;

mod settings;
