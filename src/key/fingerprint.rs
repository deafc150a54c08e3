//! Telling that a list of tensors has not changed.

use super::tensor::{TensorState, Words, compact_stride};
use crate::error::Result;

/// The states of a list of tensors at one moment.
#[derive(Clone, Default)]
pub struct Fingerprint {
    tensors: Vec<Words>,
    /// Of each tensor in turn: its shape, then its strides.
    axes: Vec<i64>,
    lacks_a_version: bool,
}

impl Fingerprint {
    /// Takes a fingerprint.
    pub fn new<'a>(states: impl IntoIterator<Item = TensorState<'a>>) -> Result<Self> {
        let mut this = Self::default();
        for state in states {
            state.tensor.check()?;
            this.tensors.push(state.words());
            this.axes.extend_from_slice(state.tensor.shape);
            this.axes.extend(state.tensor.axes().map(|[_, stride]| stride));
            this.lacks_a_version |= state.version == TensorState::NO_VERSION;
        }
        Ok(this)
    }

    /// Whether it is of no tensors.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Whether these are the same tensors, in the same order, and all unchanged. `None` matches nothing. Does not allocate.
    #[inline]
    pub fn matches<'a>(&self, states: impl ExactSizeIterator<Item = Option<TensorState<'a>>>) -> bool {
        if self.lacks_a_version || states.len() != self.tensors.len() {
            return false;
        }
        let (mut changed, mut axes) = (Changed::default(), &self.axes[..]);
        for (taken, state) in self.tensors.iter().zip(states) {
            let Some(state) = state else { return false };
            let now = state.words();
            if taken[2] != now[2] {
                return false;
            }
            changed.add([taken[0], taken[1]], [now[0], now[1]]);
            changed.add([taken[3], taken[4]], [now[3], now[4]]);
            changed.add([taken[5], taken[6]], [now[5], now[6]]);
            // Most parameters are matrices or vectors, which are compared without a loop or a call.
            axes = match (state.tensor.shape, state.tensor.strides, axes) {
                (&[rows, columns], Some(&[down, across]), &[a, b, c, d, ref rest @ ..]) => {
                    changed.add([a as u64, b as u64], [rows as u64, columns as u64]);
                    changed.add([c as u64, d as u64], [down as u64, across as u64]);
                    rest
                }
                ([size], Some([stride]), [a, b, rest @ ..]) if size == a && stride == b => rest,
                (shape, strides, _) => match skip_any_axes(axes, shape, strides) {
                    Some(rest) => rest,
                    None => return false,
                },
            };
        }
        changed.0 == [0; 2]
    }
}

/// The bits that differed, gathered two words at a time so that they fill a vector register and need no branch.
#[derive(Default)]
struct Changed([u64; 2]);

impl Changed {
    #[inline]
    fn add(&mut self, taken: [u64; 2], now: [u64; 2]) {
        self.0 = [self.0[0] | (taken[0] ^ now[0]), self.0[1] | (taken[1] ^ now[1])];
    }
}

/// What follows in `axes`, if it starts with this shape and these strides.
#[inline(never)]
fn skip_any_axes<'a>(axes: &'a [i64], shape: &[i64], strides: Option<&[i64]>) -> Option<&'a [i64]> {
    let (taken, rest) = axes.split_at_checked(2 * shape.len())?;
    let (taken_shape, taken_strides) = taken.split_at(shape.len());
    let same_strides = match strides {
        Some(strides) => strides.iter().eq(taken_strides),
        None => taken_strides.iter().enumerate().all(|(axis, &stride)| stride == compact_stride(shape, axis)),
    };
    (same_strides && shape.iter().eq(taken_shape)).then_some(rest)
}
