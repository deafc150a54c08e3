//! A state with content changes with each byte of its tensor, and with no other.

use std::collections::BTreeSet;

use kilncache::{Tensor, TensorState};

fn state<'a>(bytes: u8, shape: &'a [i64], strides: &'a [i64], offset: u64) -> TensorState<'a> {
    let tensor = Tensor { dtype: (1, 8, bytes.into()), device: (1, 0), shape, strides: Some(strides) };
    TensorState { tensor, address: 0, offset, version: 0, storage: 1, flags: 0 }
}

/// The distance of each byte from the first element, found one element at a time.
fn own_bytes(bytes: u8, shape: &[i64], strides: &[i64]) -> BTreeSet<i64> {
    shape.iter().zip(strides).fold((0..bytes.into()).collect(), |inner: BTreeSet<i64>, (&size, &stride)| {
        (0..size).flat_map(|index| inner.iter().map(move |at| at + index * stride * i64::from(bytes))).collect()
    })
}

fn check_writes(bytes: u8, shape: &[i64], strides: &[i64], random: &mut fastrand::Rng) {
    let own = own_bytes(bytes, shape, strides);
    let (low, high) = (own.first().map_or(0, |&at| at), own.last().map_or(0, |&at| at));
    let state = state(bytes, shape, strides, low.unsigned_abs());
    let mut memory: Vec<u8> = (low..=high).map(|_| random.u8(..)).collect();
    let before = state.with_content(&memory).unwrap().version;
    for at in (0..40).map(|_| random.i64(low..=high)).chain([low, high]) {
        memory[(at - low) as usize] ^= 0x80;
        let has_changed = state.with_content(&memory).unwrap().version != before;
        assert_eq!(has_changed, own.contains(&at), "byte {at} of {bytes}-byte elements, {shape:?} by {strides:?}");
        memory[(at - low) as usize] ^= 0x80;
    }
}

#[test]
fn a_write_is_seen_exactly_if_it_is_to_the_tensors_own_bytes() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..1000 {
        let rank = random.usize(0..5);
        let shape: Vec<_> = (0..rank).map(|_| random.i64(0..6)).collect();
        let strides: Vec<_> = (0..rank).map(|_| random.i64(-12..13)).collect();
        check_writes([1, 2, 3, 4, 8][random.usize(..5)], &shape, &strides, &mut random);
    }
    check_writes(4, &[3, 300], &[400, 1], &mut random);
    check_writes(4, &[2, 3000], &[-6001, 2], &mut random);
}

#[test]
fn a_broadcast_or_sliding_view_is_read_once() {
    let memory = vec![0; 4 << 16];
    for strides in [[0, 0, 0], [1, 1, 1], [0, 2, 2]] {
        assert!(state(1, &[1 << 16; 3], &strides, 0).with_content(&memory).is_ok());
    }
}

#[test]
fn a_tensor_that_does_not_fit_is_refused() {
    for (shape, stride, offset) in [(9, 1, 0), (2, -1, 0), (1, 1, 8), (-1, 1, 0), (i64::MAX, 4, 0), (2, i64::MIN, 0)] {
        assert!(state(1, &[shape], &[stride], offset).with_content(&[0; 8]).is_err(), "{shape} by {stride}");
    }
}

#[test]
fn the_version_still_counts_and_so_does_its_absence() {
    let with = |version| TensorState { version, ..state(1, &[1], &[1], 0) }.with_content(&[0]).unwrap().version;
    assert_ne!(with(0), with(1));
    assert_eq!(with(TensorState::NO_VERSION), TensorState::NO_VERSION);
}
