//! Tensors in keys: what a compiler sees of one, and what tells that one has not changed.

use super::content;
use crate::error::{Error, Result};

/// DLPack's code for a pointer to something else.
const OPAQUE_HANDLE: u8 = 3;

/// A tensor's signature, in DLPack's terms.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    /// The type code, the bits and the lanes.
    pub dtype: (u8, u8, u16),
    /// The type and the number.
    pub device: (i32, i32),
    /// The size of each dimension.
    pub shape: &'a [i64],
    /// In elements, one for each dimension. `None` is compact and row-major.
    pub strides: Option<&'a [i64]>,
}

/// Where a tensor lies, and how often it was written. [`Self::with_content`] adds the writes that were not counted.
#[derive(Clone, Copy)]
pub struct TensorState<'a> {
    /// Its signature.
    pub tensor: Tensor<'a>,
    /// Of its data.
    pub address: u64,
    /// From there to its first element, in bytes.
    pub offset: u64,
    /// A count of its writes. A tensor with [`Self::NO_VERSION`] never counts as unchanged.
    pub version: u64,
    /// Differs between allocations, also when one has the address of another that was freed.
    pub storage: u64,
    /// Whatever else the result depends on, such as `requires_grad` or a lazy conjugate.
    pub flags: u64,
}

impl Tensor<'_> {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        let is_whole = self.strides.is_none_or(|strides| strides.len() == self.shape.len());
        is_whole.then_some(()).ok_or_else(|| Error::invalid("a tensor needs one stride for each dimension"))
    }

    #[inline]
    pub(super) fn device_word(&self) -> u64 {
        u64::from(self.device.0 as u32) | u64::from(self.device.1 as u32) << 32
    }

    #[inline]
    pub(super) fn dtype_word(&self) -> u32 {
        u32::from(self.dtype.0) | u32::from(self.dtype.1) << 8 | u32::from(self.dtype.2) << 16
    }

    /// In bytes, if the content of an element is whole bytes.
    fn element_size(&self) -> Option<isize> {
        let (code, bits, lanes) = self.dtype;
        let bits = isize::from(bits) * lanes as isize;
        (code != OPAQUE_HANDLE && bits != 0 && bits % 8 == 0).then_some(bits / 8)
    }

    #[inline]
    fn stride(&self, axis: usize) -> i64 {
        self.strides.map_or_else(|| compact_stride(self.shape, axis), |strides| strides[axis])
    }

    /// The size and the stride of each dimension.
    #[inline]
    pub(super) fn axes(&self) -> impl Iterator<Item = [i64; 2]> {
        self.shape.iter().enumerate().map(|(axis, &size)| [size, self.stride(axis)])
    }
}

pub fn compact_stride(shape: &[i64], axis: usize) -> i64 {
    shape[axis + 1..].iter().fold(1, |stride, &size| stride.wrapping_mul(size))
}

/// A state but for its axes. The words lie as they do in a `DLTensor`, so that comparing them takes no shuffling.
pub type Words = [u64; 7];

impl TensorState<'_> {
    /// For a tensor whose writes are not counted.
    pub const NO_VERSION: u64 = u64::MAX;

    /// The state with a version that also changes whenever the content does. `memory` starts at the tensor's address.
    ///
    /// If the elements are handles or do not fill whole bytes, it has no version: use [`Self::with_checksum`].
    pub fn with_content(self, memory: &[u8]) -> Result<Self> {
        self.with_content_from(|start, size| memory.get(usize::try_from(start).ok()?..)?.get(..size))
    }

    /// The same from a checksum of your own, for memory that the processor cannot read.
    #[must_use]
    pub fn with_checksum(self, checksum: u64) -> Self {
        match self.version {
            Self::NO_VERSION => self,
            version => Self { version: content::chain(version, checksum).min(Self::NO_VERSION - 1), ..self },
        }
    }

    /// `read` is given the distance from the address and a size. It is asked for no byte that is not the tensor's own.
    pub(crate) fn with_content_from<'m>(self, read: impl Fn(isize, usize) -> Option<&'m [u8]>) -> Result<Self> {
        self.tensor.check()?;
        if self.tensor.shape.contains(&0) {
            return Ok(self.with_checksum(0));
        }
        let Some(element) = self.tensor.element_size().filter(|_| self.version != Self::NO_VERSION) else {
            return Ok(Self { version: Self::NO_VERSION, ..self });
        };
        content::checksum(self.tensor.axes(), element, self.offset, read).map(|checksum| self.with_checksum(checksum))
    }

    #[inline]
    pub(super) fn words(&self) -> Words {
        let layout = self.tensor.shape.len() as u64 | u64::from(self.tensor.dtype_word()) << 32;
        [self.address, self.tensor.device_word(), layout, self.offset, self.version, self.storage, self.flags]
    }
}
