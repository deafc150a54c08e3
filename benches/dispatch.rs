//! A whole dispatch through `KeyBuilder`, beside a mutex and a map of whole keys. `dispatch.cpp` has the same for C and C++.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use kilncache::{Cache, Error, KeyBuilder, Options, Request, Result, Tensor};

#[derive(Clone)]
struct Argument {
    dtype: (u8, u8, u16),
    device: i32,
    rank: usize,
    shape: [i64; 4],
    strides: [i64; 4],
}

impl Argument {
    fn axes(&self) -> impl Iterator<Item = (&i64, &i64)> {
        self.shape.iter().zip(&self.strides).take(self.rank)
    }
}

impl PartialEq for Argument {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.device, self.rank) == (other.dtype, other.device, other.rank) && self.axes().eq(other.axes())
    }
}

impl Eq for Argument {}

impl Hash for Argument {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let head = [i64::from(self.dtype.0) << 8 | i64::from(self.dtype.1), self.device.into(), self.rank as i64];
        head.into_iter().for_each(|word| hasher.write_i64(word));
        self.axes().for_each(|axis| axis.hash(hasher));
    }
}

fn arguments(batch: i64, count: usize) -> Vec<Argument> {
    let dtype = |index: usize| if index % 2 == 1 { (4, 16, 1) } else { (2, 32, 1) };
    let (shape, strides) = ([batch, 128, 768, 64], [6_291_456, 49_152, 64, 1]);
    (0..count).map(|index| Argument { dtype: dtype(index), device: 0, rank: 1 + index % 4, shape, strides }).collect()
}

/// A program is its batch size, so that a wrong one shows.
fn seconds(calls: &[Vec<Argument>], mut dispatch: impl FnMut(&[Argument]) -> i64) -> f64 {
    let started = Instant::now();
    for call in calls.iter().cycle().take(200_000 / calls[0].len()) {
        assert_eq!(dispatch(black_box(call)), call[0].shape[0]);
    }
    started.elapsed().as_secs_f64()
}

fn through_cache(cache: &Cache<i64>, key: &mut KeyBuilder, call: &[Argument]) -> Result<i64> {
    key.reset();
    key.begin_list(Some(b"args"))?;
    for &Argument { dtype, device, rank, ref shape, ref strides } in call {
        let tensor = Tensor { dtype, device: (2, device), shape: &shape[..rank], strides: Some(&strides[..rank]) };
        key.add_tensor_signature(None, &tensor)?;
    }
    key.end()?;
    Ok(*cache.get_or_create(key.finish()?, &Request::default(), || Ok::<_, Error>(call[0].shape[0]))?)
}

fn main() {
    for count in [1, 8, 100] {
        let calls: Vec<_> = (8..24).map(|batch| arguments(batch, count)).collect();
        // With a fast hasher, since the standard one would flatter us.
        let programs = calls.iter().map(|call| (call.clone(), Arc::new(call[0].shape[0])));
        let map = Mutex::new(programs.collect::<HashMap<_, _, BuildHasherDefault<ahash::AHasher>>>());
        let by_hand = |call: &[Argument]| {
            let program = Arc::clone(&map.lock().expect("no panic")[call]);
            *program
        };
        let (cache, mut key) = (Cache::new(Options::default()), KeyBuilder::default());
        let mut ours = |call: &[Argument]| through_cache(&cache, &mut key, call).expect("a valid key");
        let mut ratios: Vec<_> = (0..41).map(|_| seconds(&calls, &mut ours) / seconds(&calls, by_hand)).collect();
        ratios.sort_by(f64::total_cmp);
        println!("{count} tensors: KeyBuilder / map of whole keys {:.2}", ratios[ratios.len() / 2]);
    }
}
