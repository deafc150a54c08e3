//! What a build read, and a request's `load`: an entry is used exactly where it is right.

#![cfg(not(loom))]

mod during_a_build;
mod inheritance;
mod kinds;
mod load;
mod random;
mod roots;
mod scene;
mod waiters;
