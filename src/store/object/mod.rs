//! Stores of objects behind HTTP. Entries have the names that they have in a directory, and leases lie under `leases/`.
//!
//! `bucket` is the store, and `client` makes its requests. Each service is a dialect, which reads its own locations and
//! signs its own requests.

pub mod azure;
mod azure_host;
mod bucket;
mod client;
mod credentials;
mod crypto;
mod dialect;
pub mod gcs;
mod lease;
mod listing;
mod parts;
mod request;
mod runner;
pub mod s3;
mod sigv4;
#[cfg(test)]
pub mod simulated;
pub mod web;
