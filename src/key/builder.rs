//! Making a key from fields.

use std::io::Write;
use std::ops::Range;

use super::borrowed::{Key, KeyKind, MAX_KEY_SIZE};
use super::encoding::{MAX_DEPTH, push_number, tag};
use super::tensor::{Tensor, TensorState};
use crate::error::{Error, Result};
use crate::text::Escaped;

/// A value without parts. Values of different types differ, except that an integer is its value, signed or not.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Scalar<'a> {
    None,
    Bool(bool),
    Int(i64),
    Uint(u64),
    /// By its bits: 0.0 and -0.0 differ, and a NaN equals itself.
    Float(f64),
    String(&'a [u8]),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Open {
    List,
    /// With the position of its first field in `KeyBuilder::fields`.
    Map(usize),
    Digest,
}

/// Where a field of an open map lies.
struct Span {
    whole: Range<usize>,
    name: Range<usize>,
}

/// Makes a key from named fields, in any order. Once it has made a key, it makes others as large without allocating.
///
/// Items of a list have no name; all other values need one. After an error, every call fails with it until `reset`.
#[derive(Default)]
pub struct KeyBuilder {
    bytes: Vec<u8>,
    open: Vec<Open>,
    fields: Vec<Span>,
    scratch: Vec<u8>,
    digest: Option<Box<blake3::Hasher>>,
    /// Set by a value that keeps the key out of stores.
    local_kind: Option<KeyKind>,
    error: Option<Error>,
}

impl KeyBuilder {
    /// Starts another key.
    pub fn reset(&mut self) {
        self.bytes.clear();
        self.open.clear();
        self.fields.clear();
        self.local_kind = None;
        self.error = None;
    }

    /// Runs a step. A key that lacks a field would find the wrong value, so a failure spoils the whole key.
    pub(crate) fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.error.is_none() {
            self.error = step(self).and_then(|()| self.make_room(0)).err();
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    /// With some to spare, for the few bytes that are pushed without asking.
    fn make_room(&mut self, more: usize) -> Result<()> {
        let size = self.bytes.len().saturating_add(more);
        if size > MAX_KEY_SIZE {
            return Err(Error::limit("the key is over the limit of 64 MiB: add large content as a digest"));
        }
        self.bytes.try_reserve(more + 256).and(self.fields.try_reserve(1)).map_err(|_| Error::out_of_memory(size))
    }

    fn start_value(&mut self, name: Option<&[u8]>, tag: u8) -> Result<()> {
        match (self.open.last(), name) {
            (Some(Open::Digest), _) => return Err(Error::invalid("a digest is open: end it before the next field")),
            (Some(Open::List), None) => {}
            (Some(Open::List), Some(name)) => {
                return Err(Error::invalid(format!("\"{}\" is an item of a list, which has no name", Escaped(name))));
            }
            (_, None) => return Err(Error::invalid("a field outside a list needs a name")),
            (_, Some(name)) => {
                self.make_room(name.len())?;
                let start = self.bytes.len();
                push_number(&mut self.bytes, name.len() as u64 + 1);
                self.bytes.extend_from_slice(name);
                self.fields.push(Span { whole: start..start, name: self.bytes.len() - name.len()..self.bytes.len() });
            }
        }
        self.bytes.push(tag);
        Ok(())
    }

    /// Starts a value that makes the key one of this kind, and returns the bytes to append the rest to.
    fn start_local_value(&mut self, name: Option<&[u8]>, tag: u8, kind: KeyKind) -> Result<&mut Vec<u8>> {
        self.start_value(name, tag)?;
        self.local_kind = self.local_kind.filter(|&earlier| earlier == KeyKind::UNCACHEABLE).or(Some(kind));
        Ok(&mut self.bytes)
    }

    /// Adds a value.
    pub fn add(&mut self, name: Option<&[u8]>, value: Scalar<'_>) -> Result<()> {
        self.step(|this| {
            let bits;
            let (tag, number, content): (u8, Option<u64>, &[u8]) = match value {
                Scalar::None => (tag::NONE, None, &[]),
                Scalar::Bool(value) => (if value { tag::TRUE } else { tag::FALSE }, None, &[]),
                Scalar::Int(value @ ..0) => (tag::NEGATIVE, Some(!value as u64), &[]),
                Scalar::Int(value) => (tag::NATURAL, Some(value as u64), &[]),
                Scalar::Uint(value) => (tag::NATURAL, Some(value), &[]),
                Scalar::Float(value) => {
                    bits = value.to_le_bytes();
                    (tag::FLOAT, None, &bits)
                }
                Scalar::String(text) => (tag::STRING, Some(text.len() as u64), text),
                Scalar::Bytes(bytes) => (tag::BYTES, Some(bytes.len() as u64), bytes),
            };
            this.start_value(name, tag)?;
            this.make_room(content.len())?;
            number.into_iter().for_each(|number| push_number(&mut this.bytes, number));
            this.bytes.extend_from_slice(content);
            Ok(())
        })
    }

    /// Adds a tensor's dtype, device, shape and strides, as a map with those names.
    pub fn add_tensor_signature(&mut self, name: Option<&[u8]>, tensor: &Tensor<'_>) -> Result<()> {
        // These spellings are part of stored keys, so a name is never added for a number that has none.
        const TYPES: [&str; 7] = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
        const DEVICES: [&str; 3] = ["device0", "cpu", "cuda"];
        let Tensor { dtype: (code, bits, lanes), device: (kind, number), .. } = *tensor;
        self.step(|_| tensor.check())?;
        self.begin_map(name)?;
        self.add_text("device", |text| match DEVICES.get(kind as usize) {
            Some(known) => write!(text, "{known}:{number}"),
            None => write!(text, "device{kind}:{number}"),
        })?;
        self.add_text("dtype", |text| {
            match TYPES.get(usize::from(code)) {
                Some(known) => write!(text, "{known}{bits}"),
                None => write!(text, "code{code}_{bits}"),
            }?;
            if lanes == 1 { Ok(()) } else { write!(text, "x{lanes}") }
        })?;
        for (part, name) in ["shape", "strides"].into_iter().enumerate() {
            self.begin_list(Some(name.as_bytes()))?;
            tensor.axes().try_for_each(|axis| self.add(None, Scalar::Int(axis[part])))?;
            self.end()?;
        }
        self.end()
    }

    fn add_text(&mut self, name: &str, write: impl FnOnce(&mut &mut [u8]) -> std::io::Result<()>) -> Result<()> {
        let mut buffer = [0; 32];
        let mut rest = &mut buffer[..];
        write(&mut rest).expect("two numbers and a word fit");
        let unused = rest.len();
        self.add(Some(name.as_bytes()), Scalar::String(&buffer[..buffer.len() - unused]))
    }

    /// Adds a tensor's state. The key then never reaches a store, and without a version it is never cached.
    pub fn add_tensor_state(&mut self, name: Option<&[u8]>, state: &TensorState<'_>) -> Result<()> {
        let kind = if state.version == TensorState::NO_VERSION { KeyKind::UNCACHEABLE } else { KeyKind::STATE };
        self.step(|this| {
            state.tensor.check()?;
            let bytes = this.start_local_value(name, tag::STATE, kind)?;
            bytes.extend_from_slice(state.words().map(u64::to_ne_bytes).as_flattened());
            state.tensor.axes().for_each(|axis| bytes.extend_from_slice(axis.map(i64::to_ne_bytes).as_flattened()));
            Ok(())
        })
    }

    fn begin(&mut self, name: Option<&[u8]>, tag: u8) -> Result<()> {
        self.step(|this| {
            if this.open.len() == MAX_DEPTH && tag != tag::DIGEST {
                return Err(Error::limit("lists and maps are nested deeper than the limit of 64"));
            }
            this.start_value(name, tag)?;
            this.open.push(match tag {
                tag::LIST => Open::List,
                tag::MAP => Open::Map(this.fields.len()),
                _ => Open::Digest,
            });
            Ok(())
        })
    }

    /// Opens a list, whose order matters.
    pub fn begin_list(&mut self, name: Option<&[u8]>) -> Result<()> {
        self.begin(name, tag::LIST)
    }

    /// Opens a map, whose order does not matter.
    pub fn begin_map(&mut self, name: Option<&[u8]>) -> Result<()> {
        self.begin(name, tag::MAP)
    }

    /// Opens a field that holds only a BLAKE3 digest of what `update_digest` is given.
    pub fn begin_digest(&mut self, name: Option<&[u8]>) -> Result<()> {
        self.begin(name, tag::DIGEST).map(|()| _ = self.digest.get_or_insert_default().reset())
    }

    /// Feeds the open digest. How the content is split makes no difference.
    pub fn update_digest(&mut self, content: &[u8]) -> Result<()> {
        self.step(|this| match (this.open.last(), &mut this.digest) {
            (Some(Open::Digest), Some(digest)) => {
                digest.update(content);
                Ok(())
            }
            _ => Err(Error::invalid("no digest is open")),
        })
    }

    /// Closes the innermost list, map or digest.
    pub fn end(&mut self) -> Result<()> {
        self.step(|this| {
            match this.open.pop().ok_or_else(|| Error::invalid("there is no open list, map or digest to end"))? {
                Open::Digest => this.bytes.extend(this.digest.get_or_insert_default().finalize().as_bytes()),
                Open::List => this.bytes.push(tag::END),
                Open::Map(first) => {
                    this.sort_fields(first)?;
                    this.fields.truncate(first);
                    this.bytes.push(tag::END);
                }
            }
            Ok(())
        })
    }

    /// The key so far. More fields may be added afterwards.
    pub fn finish(&mut self) -> Result<Key<'_>> {
        self.step(|this| match this.open.len() {
            0 => this.sort_fields(0),
            _ => Err(Error::invalid("a list, map or digest is still open: end it first")),
        })?;
        Ok(Key::new(self.local_kind.unwrap_or(KeyKind::BUILT), &self.bytes))
    }

    /// Orders the fields from `first` on, which reach to the end of the bytes.
    fn sort_fields(&mut self, first: usize) -> Result<()> {
        let Self { bytes, fields, scratch, .. } = self;
        let fields = &mut fields[first..];
        let name = |field: &Span| &bytes[field.name.clone()];
        if fields.is_sorted_by(|a, b| name(a) < name(b)) {
            return Ok(());
        }
        let start = fields.iter_mut().rev().fold(bytes.len(), |end, field| {
            field.whole.end = end;
            field.whole.start
        });
        fields.sort_unstable_by_key(name);
        if let Some(pair) = fields.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            return Err(Error::invalid(format!("the name \"{}\" is given twice", Escaped(name(&pair[0])))));
        }
        scratch.clear();
        scratch.try_reserve(bytes.len() - start).map_err(|_| Error::out_of_memory(bytes.len()))?;
        for field in fields {
            let (from, to) = (field.whole.start, start + scratch.len());
            scratch.extend_from_slice(&bytes[field.whole.clone()]);
            *field = Span { whole: to..to, name: field.name.start - from + to..field.name.end - from + to };
        }
        bytes[start..].copy_from_slice(scratch);
        Ok(())
    }
}
