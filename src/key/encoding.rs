//! Named, typed fields in canonical bytes: equal fields give equal bytes, and different ones never do.
//!
//! ```text
//! key    = field*                        in the order of their names
//! field  = number(size + 1) name value
//! value  = NONE | FALSE | TRUE | NATURAL number | NEGATIVE number(-1 - n) | FLOAT bits[8] | DIGEST blake3[32]
//!        | STRING number(size) bytes | BYTES number(size) bytes | LIST value* END | MAP field* END
//! number = LEB128, as short as it can be
//! ```
//!
//! A *packed* key has the same grammar, but its fields may be in any order, and a tensor's signature may be in whole
//! words. `include/kilncache/key_encoder.hpp` writes both forms too, so none of this ever changes.

use smallvec::SmallVec;

use super::tensor::{Tensor, TensorState};
use crate::sys::cold;

pub const MAX_DEPTH: usize = 64;

pub mod tag {
    pub const END: u8 = 0;
    pub const NONE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const TRUE: u8 = 3;
    pub const NATURAL: u8 = 4;
    pub const NEGATIVE: u8 = 5;
    pub const FLOAT: u8 = 6;
    pub const STRING: u8 = 7;
    pub const BYTES: u8 = 8;
    pub const DIGEST: u8 = 9;
    pub const LIST: u8 = 10;
    pub const MAP: u8 = 11;
    /// Only in a packed key. It is the first byte of what `pack_signature` writes.
    pub const SIGNATURE: u8 = 254;
    /// Never stored. The words of a `TensorState` follow, and then the size and the stride of each dimension.
    pub const STATE: u8 = 255;
}

/// Takes a number from the front of `rest`.
pub fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let digits = rest.split_off(..=rest.iter().take(10).position(|byte| byte & 0x80 == 0)?)?;
    let number = digits.iter().rev().fold(0, |number, digit| number << 7 | u128::from(digit & 0x7f));
    number.try_into().ok().filter(|_| digits.len() == 1 || digits.last() != Some(&0))
}

/// Writes little-endian words: the tag, the rank and the dtype; the device; and each dimension's size and stride as two
/// `u32`. Returns their size, unless a number or the whole does not fit.
#[inline(always)]
pub fn pack_signature(room: &mut [u8], tensor: &Tensor<'_>) -> Option<usize> {
    let rank = tensor.shape.len();
    let (head, axes) = room.as_chunks_mut().0.get_mut(..2 + rank)?.split_at_mut(2);
    head[0] = (u64::from(tag::SIGNATURE) | (rank as u64) << 8 | u64::from(tensor.dtype_word()) << 32).to_le_bytes();
    head[1] = tensor.device_word().to_le_bytes();
    let word = |size: i64, stride: i64| ((size | stride) >> 32 == 0).then(|| (size | stride << 32).to_le_bytes());
    match tensor.strides {
        Some(strides) if strides.len() != rank => return None,
        Some(strides) => (0..rank).try_for_each(|at| word(tensor.shape[at], strides[at]).map(|it| axes[at] = it))?,
        None => {
            cold();
            tensor.axes().zip(axes).try_for_each(|([size, stride], out)| word(size, stride).map(|it| *out = it))?;
        }
    }
    Some(8 * (2 + rank))
}

/// Takes what [`pack_signature`] wrote from the front of `rest`, and shows it to `visit`.
pub fn take_packed_signature<R>(rest: &mut &[u8], visit: impl FnOnce(&Tensor<'_>) -> R) -> Option<R> {
    let mut take = || Some(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?));
    let (head, device) = (take()?, take()?);
    let axes = (0..head as u32 >> 8).map(|_| take().map(|word| ((word as u32).into(), (word >> 32) as i64)));
    let (shape, strides): (SmallVec<[i64; 8]>, SmallVec<[i64; 8]>) = axes.collect::<Option<_>>()?;
    let dtype = ((head >> 32) as u8, (head >> 40) as u8, (head >> 48) as u16);
    let device = (device as i32, (device >> 32) as i32);
    Some(visit(&Tensor { dtype, device, shape: &shape, strides: Some(&strides) }))
}

/// The most that a tag and a number take.
pub const MOST_FOR_A_NUMBER: usize = 11;

/// The most that a tensor's signature or state takes.
pub fn most_for_a_tensor(tensor: &Tensor<'_>) -> usize {
    128 + 2 * MOST_FOR_A_NUMBER * tensor.shape.len()
}

/// Writes into room that the caller has made.
pub struct Writer<'a> {
    pub out: &'a mut [u8],
    pub at: usize,
}

impl Writer<'_> {
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.out[self.at..self.at + bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.out[self.at] = byte;
        self.at += 1;
    }

    #[inline]
    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// Most sizes and strides take one store. Each addition opens a gap for one more of a number's continuation bits.
    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        let one = value as u64;
        let two = one.wrapping_add(one & !0x7f);
        let three = two.wrapping_add(two & !0x7fff);
        let (word, size) = match one {
            ..0x80 => (one << 8, 2),
            0x80..0x4000 => (two << 8 | 0x8000, 3),
            0x4000..0x20_0000 => (three << 8 | 0x80_8000, 4),
            0x20_0000..0x1000_0000 => ((three + (three & !0x7f_ffff)) << 8 | 0x8080_8000, 5),
            _ => {
                cold();
                self.byte(if value < 0 { tag::NEGATIVE } else { tag::NATURAL });
                return self.number(if value < 0 { !one } else { one });
            }
        };
        self.out[self.at..][..8].copy_from_slice(&(word | u64::from(tag::NATURAL)).to_le_bytes());
        self.at += size;
    }

    /// The map of a tensor's device, dtype, shape and strides.
    #[inline(always)]
    pub fn signature(&mut self, prefix: &Prefix, tensor: &Tensor<'_>) {
        self.out[self.at..][..prefix.bytes.len()].copy_from_slice(&prefix.bytes);
        self.at += prefix.size;
        for &size in tensor.shape {
            self.integer(size);
        }
        self.bytes(b"\0\x08strides\x0a");
        if let Some(strides) = tensor.strides {
            for &stride in strides {
                self.integer(stride);
            }
        } else {
            for [_, stride] in tensor.axes() {
                self.integer(stride);
            }
        }
        self.bytes(&[tag::END; 2]);
    }

    pub fn state(&mut self, state: &TensorState<'_>) {
        self.byte(tag::STATE);
        self.bytes(state.words().map(u64::to_ne_bytes).as_flattened());
        state.tensor.axes().for_each(|axis| self.bytes(axis.map(i64::to_ne_bytes).as_flattened()));
    }
}

/// A signature up to the first size of its shape.
#[derive(Clone, Copy)]
pub struct Prefix {
    of: (u64, u32),
    bytes: [u8; 80],
    size: usize,
}

/// How the devices and dtypes that were met last are spelled.
#[derive(Default)]
pub struct Prefixes(Vec<Option<Prefix>>);

impl Prefixes {
    #[inline(always)]
    pub fn of(&mut self, tensor: &Tensor<'_>) -> &Prefix {
        let of @ (device, dtype) = (tensor.device_word(), tensor.dtype_word());
        let place = ((device >> 24).wrapping_add(device).wrapping_add(dtype.into()).wrapping_mul(0x9E37_79B9_7F4A_7C15)
            >> 60) as usize;
        if !matches!(self.0.get(place), Some(Some(known)) if known.of == of) {
            self.spell(place, of, tensor.device, tensor.dtype);
        }
        self.0[place].as_ref().expect("it has just been spelled")
    }

    #[cold]
    fn spell(&mut self, place: usize, of: (u64, u32), (kind, number): (i32, i32), (code, bits, lanes): (u8, u8, u16)) {
        // These spellings are part of stored keys, so a name is never added for a number that has none.
        const TYPES: [&str; 7] = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
        const DEVICES: [&str; 3] = ["device0", "cpu", "cuda"];
        let device = DEVICES
            .get(kind as usize)
            .map_or_else(|| format!("device{kind}:{number}"), |known| format!("{known}:{number}"));
        let scalar =
            TYPES.get(usize::from(code)).map_or_else(|| format!("code{code}_{bits}"), |known| format!("{known}{bits}"));
        let dtype = if lanes == 1 { scalar } else { format!("{scalar}x{lanes}") };
        let mut bytes = [0; 80];
        let mut out = Writer { out: &mut bytes, at: 0 };
        for (before, text) in [(&b"\x0b\x07device\x07"[..], device), (b"\x06dtype\x07", dtype)] {
            out.bytes(before);
            out.number(text.len() as u64);
            out.bytes(text.as_bytes());
        }
        out.bytes(b"\x06shape\x0a");
        let size = out.at;
        self.0.resize(16, None);
        self.0[place] = Some(Prefix { of, bytes, size });
    }
}
