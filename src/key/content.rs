//! The checksum of a tensor's content.
//!
//! A state already holds the shape and the strides, so the checksum only has to cover each byte of the tensor, in any
//! fixed order. It takes them in the order of their addresses, in runs that are as long as the layout allows.

use smallvec::{SmallVec, smallvec};
use twox_hash::XxHash3_64;

use crate::error::{Error, Result};

/// Runs shorter than this are gathered, since a call of the hash would cost more than the copy.
const LONG_RUN: usize = 1024;
const GATHERED: usize = 8 * LONG_RUN;

/// Of a tensor that is not empty, from the size and the stride of each dimension, and the size of an element. `read` is
/// given a distance from the tensor's address and a size.
pub fn checksum<'m>(
    axes: impl Iterator<Item = [i64; 2]>,
    element: isize,
    offset: u64,
    read: impl Fn(isize, usize) -> Option<&'m [u8]>,
) -> Result<u64> {
    let layout = Layout::of(axes, element, offset)
        .ok_or_else(|| Error::invalid("a tensor has a negative size, or is larger than any memory"))?;
    layout.checksum(read).ok_or_else(|| Error::invalid("a tensor reaches outside its memory"))
}

pub fn chain(first: u64, second: u64) -> u64 {
    XxHash3_64::oneshot([first.to_le_bytes(), second.to_le_bytes()].as_flattened())
}

/// `count` places that are `stride` bytes apart.
#[derive(Clone, Copy)]
struct Axis {
    stride: isize,
    count: isize,
}

/// The bytes of a tensor that is not empty. No place that its axes lead to overflows.
struct Layout {
    /// Of the lowest byte.
    start: isize,
    /// By rising stride. The first is the run of adjacent bytes.
    axes: SmallVec<[Axis; 8]>,
}

impl Layout {
    fn of(axes: impl Iterator<Item = [i64; 2]>, element: isize, offset: u64) -> Option<Self> {
        let (mut start, mut extent) = (isize::try_from(offset).ok()?, element);
        let mut given = SmallVec::<[Axis; 8]>::new();
        for [count, stride] in axes.filter(|&[count, _]| count != 1) {
            let count = isize::try_from(count).ok().filter(|&count| count > 0)?;
            let stride = isize::try_from(stride).ok()?.checked_mul(element)?;
            let reach = stride.checked_mul(count - 1)?;
            start = start.checked_add(reach.min(0))?;
            extent = extent.checked_add(reach.checked_abs()?)?;
            given.push(Axis { stride: stride.abs(), count });
        }
        start.checked_add(extent)?;
        given.sort_unstable_by_key(|axis| axis.stride);

        // An axis that steps within another, or just past its end, only makes that one longer. So a compact, permuted,
        // broadcast or sliding view is a single run.
        let mut axes: SmallVec<[Axis; 8]> = smallvec![Axis { stride: 1, count: element }];
        for axis in given {
            let is_extended =
                |inner: &&mut Axis| axis.stride % inner.stride == 0 && axis.stride / inner.stride <= inner.count;
            match axes.iter_mut().find(is_extended) {
                Some(inner) => inner.count += axis.stride / inner.stride * (axis.count - 1),
                None => axes.push(axis),
            }
        }
        Some(Self { start, axes })
    }

    fn checksum<'m>(&self, read: impl Fn(isize, usize) -> Option<&'m [u8]>) -> Option<u64> {
        let (run, outer) = (self.axes[0].count as usize, &self.axes[1..]);
        if outer.is_empty() || run >= LONG_RUN {
            let add = |sum, at| Some(chain(sum, XxHash3_64::oneshot(read(at, run)?)));
            return Places::new(outer, self.start).try_fold(0, add);
        }
        // With a constant size, the copy of an element is one move.
        match run {
            2 => self.gather(2, read),
            4 => self.gather(4, read),
            8 => self.gather(8, read),
            _ => self.gather(run, read),
        }
    }

    #[inline(always)]
    fn gather<'m>(&self, run: usize, read: impl Fn(isize, usize) -> Option<&'m [u8]>) -> Option<u64> {
        let (row, mut buffer, mut filled, mut sum) = (self.axes[1], [0; GATHERED], 0, 0);
        for start in Places::new(&self.axes[2..], self.start) {
            for index in 0..row.count {
                if filled + run > GATHERED {
                    sum = chain(sum, XxHash3_64::oneshot(&buffer[..std::mem::take(&mut filled)]));
                }
                buffer[filled..filled + run].copy_from_slice(read(start + index * row.stride, run)?);
                filled += run;
            }
        }
        Some(chain(sum, XxHash3_64::oneshot(&buffer[..filled])))
    }
}

/// Each place that some axes lead to, counted as on an odometer.
struct Places<'a> {
    axes: &'a [Axis],
    indices: SmallVec<[isize; 8]>,
    next: Option<isize>,
}

impl<'a> Places<'a> {
    fn new(axes: &'a [Axis], start: isize) -> Self {
        Self { axes, indices: smallvec![0; axes.len()], next: Some(start) }
    }
}

impl Iterator for Places<'_> {
    type Item = isize;

    fn next(&mut self) -> Option<isize> {
        let place = self.next.take()?;
        let mut rewound = place;
        for (axis, index) in self.axes.iter().zip(&mut self.indices) {
            if *index + 1 < axis.count {
                *index += 1;
                self.next = Some(rewound + axis.stride);
                break;
            }
            rewound -= std::mem::take(index) * axis.stride;
        }
        Some(place)
    }
}
