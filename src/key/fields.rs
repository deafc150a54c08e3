//! Reading a built key back, and comparing two.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter, Write};

use super::encoding::{MAX_DEPTH, tag, take_number};
use super::tensor::Words;
use crate::text::{Escaped, write_hex};

const SUBJECT_FIELDS: [&str; 4] = ["function", "kernel", "module", "model"];

/// A value in a built key. The key itself is a map.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Field<'a> {
    None,
    Bool(bool),
    Integer(i128),
    /// Its bits.
    Float(u64),
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Digest(&'a [u8]),
    List(Vec<Field<'a>>),
    Map(BTreeMap<&'a [u8], Field<'a>>),
}

fn take<'a>(rest: &mut &'a [u8], size: u64) -> Option<&'a [u8]> {
    rest.split_off(..size.try_into().ok()?)
}

impl<'a> Field<'a> {
    /// `None` for bytes that a builder would not have made.
    pub fn decode(mut key: &'a [u8]) -> Option<Self> {
        Self::take_map::<false>(&mut key, 0)
    }

    /// As `decode`, for a key that may hold tensors' states.
    pub(super) fn decode_local(mut key: &'a [u8]) -> Option<Self> {
        Self::take_map::<true>(&mut key, 0)
    }

    fn take_map<const LOCAL: bool>(rest: &mut &'a [u8], depth: usize) -> Option<Self> {
        let mut fields = BTreeMap::new();
        while if depth == 0 { !rest.is_empty() } else { !Self::take_end(rest)? } {
            let size = take_number(rest)?.checked_sub(1)?;
            let name = take(rest, size).filter(|name| fields.last_key_value().is_none_or(|(last, _)| last < name))?;
            fields.insert(name, Self::take_value::<LOCAL>(rest, depth)?);
        }
        Some(Self::Map(fields))
    }

    fn take_end(rest: &mut &[u8]) -> Option<bool> {
        Some(*rest.first()? == tag::END && rest.split_off_first().is_some())
    }

    fn take_value<const LOCAL: bool>(rest: &mut &'a [u8], depth: usize) -> Option<Self> {
        Some(match *rest.split_off_first()? {
            tag::NONE => Self::None,
            tag::FALSE => Self::Bool(false),
            tag::TRUE => Self::Bool(true),
            tag::NATURAL => Self::Integer(take_number(rest)?.into()),
            tag::NEGATIVE => Self::Integer((!i64::try_from(take_number(rest)?).ok()?).into()),
            tag::FLOAT => Self::Float(u64::from_le_bytes(*take(rest, 8)?.first_chunk()?)),
            tag::STRING => Self::String(take_number(rest).and_then(|size| take(rest, size))?),
            tag::BYTES => Self::Bytes(take_number(rest).and_then(|size| take(rest, size))?),
            tag::DIGEST => Self::Digest(take(rest, 32)?),
            tag::STATE if LOCAL => take_state(rest)?,
            tag::MAP if depth < MAX_DEPTH => Self::take_map::<LOCAL>(rest, depth + 1)?,
            tag::LIST if depth < MAX_DEPTH => {
                let mut items = Vec::new();
                while !Self::take_end(rest)? {
                    items.push(Self::take_value::<LOCAL>(rest, depth + 1)?);
                }
                Self::List(items)
            }
            _ => return None,
        })
    }

    fn has_parts(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_)) || self.is_tensor_type()
    }

    /// Such as `f32[4,128]`, which no other kind of field prints as.
    fn is_tensor_type(&self) -> bool {
        let Self::String([first, rest @ .., b']']) = self else { return false };
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"[,?".contains(byte);
        first.is_ascii_alphabetic()
            && rest.iter().filter(|&&byte| byte == b'[').count() == 1
            && rest.iter().all(is_plain)
    }

    /// A text that is a hash tells a reader nothing.
    fn is_hash(&self) -> bool {
        let Self::String(text) = self else { return false };
        let first = text.split(|byte| b"- ".contains(byte)).next().unwrap_or_default();
        first.len() >= 32 && first.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase())
    }

    /// What a key is about: the function that a field names. The keys of `@cached` are all about their cache's function.
    pub(super) fn subject(&self) -> Option<&'a [u8]> {
        let Self::Map(fields) = self else { return None };
        let named =
            SUBJECT_FIELDS.iter().filter_map(|name| fields.get(name.as_bytes())).find_map(|field| match field {
                Self::String(text) if !field.is_hash() => Some(*text),
                _ => None,
            });
        named.or(fields.contains_key(&b"code"[..]).then_some(b""))
    }
}

/// Reads back what `add_tensor_state` wrote after its tag.
fn take_state<'a>(rest: &mut &[u8]) -> Option<Field<'a>> {
    let mut take =
        |count: usize| Some(rest.split_off(..8 * count)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
    let words: Words = take(7)?.collect::<Vec<_>>().try_into().ok()?;
    let [address, device, layout, offset, version, storage, flags] = words;
    let axes: Vec<_> = take(2 * (layout as u32 as usize))?.map(|word| word as i64).collect();
    let list =
        |items: &mut dyn Iterator<Item = i64>| Field::List(items.map(|item| Field::Integer(item.into())).collect());
    let lists = [
        ("device", list(&mut [device as i32, (device >> 32) as i32].into_iter().map(i64::from))),
        (
            "dtype",
            list(&mut [layout >> 32 & 0xff, layout >> 40 & 0xff, layout >> 48].into_iter().map(|part| part as i64)),
        ),
        ("shape", list(&mut axes.iter().copied().step_by(2))),
        ("strides", list(&mut axes.iter().copied().skip(1).step_by(2))),
    ];
    let numbers =
        [("address", address), ("offset", offset), ("version", version), ("storage", storage), ("flags", flags)];
    let fields = numbers.map(|(name, number)| (name, Field::Integer(number.into()))).into_iter().chain(lists);
    Some(Field::Map(fields.map(|(name, value)| (name.as_bytes(), value)).collect::<BTreeMap<_, _>>()))
}

impl Display for Field<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(bits) if f64::from_bits(*bits).is_nan() => write!(f, "NaN({bits:#x})"),
            Self::Float(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::String(text) if self.is_tensor_type() => write!(f, "{}", Escaped(text)),
            Self::String(text) => write!(f, "\"{}\"", Escaped(text)),
            Self::Bytes(bytes) => write_hex(f, "0x", bytes),
            Self::Digest(digest) => write_hex(f, "blake3:", &digest[..digest.len().min(8)]),
            Self::List(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
                }
                f.write_char(']')
            }
            Self::Map(fields) => {
                f.write_char('{')?;
                for (index, (name, value)) in fields.iter().enumerate() {
                    write!(f, "{}{}: {value}", if index == 0 { "" } else { ", " }, Escaped(name))?;
                }
                f.write_char('}')
            }
        }
    }
}

/// One place where two keys differ. It prints as `args[1].shape: [8,128] -> [8,256]`.
pub struct Difference<'a> {
    /// Such as `args[1].shape`.
    pub path: String,
    /// `None` if the first key lacks the field.
    pub before: Option<&'a Field<'a>>,
    /// `None` if the second does.
    pub after: Option<&'a Field<'a>>,
}

impl Difference<'_> {
    pub(crate) fn is_of_hashes(&self) -> bool {
        self.before.is_some_and(Field::is_hash) && self.after.is_some_and(Field::is_hash)
    }

    /// How far apart the values are. A shape that differs in one dimension is nearer than one that differs in two.
    pub fn distance(&self) -> usize {
        match (self.before, self.after) {
            (Some(Field::List(a)), Some(Field::List(b))) => {
                4 + a.len().abs_diff(b.len()) + a.iter().zip(b).filter(|(a, b)| a != b).count()
            }
            // Different content is a different program, not a variant of one.
            (Some(Field::Digest(_)), _) | (None, _) | (_, None) => 8,
            _ => 5,
        }
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: Option<&Field<'_>>| value.map_or("(absent)".into(), Field::to_string);
        write!(f, "{}: {} -> {}", self.path, show(self.before), show(self.after))
    }
}

/// Where two decoded keys differ. A list of scalars, such as a shape, counts as one value.
pub fn differences<'a>(before: &'a Field<'a>, after: &'a Field<'a>) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    compare(String::new(), Some(before), Some(after), &mut found);
    found
}

fn compare<'a>(
    path: String,
    before: Option<&'a Field<'a>>,
    after: Option<&'a Field<'a>>,
    found: &mut Vec<Difference<'a>>,
) {
    match (before, after) {
        (Some(Field::Map(a)), Some(Field::Map(b))) => {
            let dot = if path.is_empty() { "" } else { "." };
            let names: BTreeSet<_> = a.keys().chain(b.keys()).filter(|&name| a.get(name) != b.get(name)).collect();
            for name in names {
                compare(format!("{path}{dot}{}", Escaped(name)), a.get(name), b.get(name), found);
            }
        }
        (Some(Field::List(a)), Some(Field::List(b))) if a.iter().chain(b).any(Field::has_parts) => {
            for index in (0..a.len().max(b.len())).filter(|&index| a.get(index) != b.get(index)) {
                compare(format!("{path}[{index}]"), a.get(index), b.get(index), found);
            }
        }
        _ => found.push(Difference { path, before, after }),
    }
}
