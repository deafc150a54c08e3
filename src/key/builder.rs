//! Making a key from fields.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use super::borrowed::{Key, KeyKind, MAX_KEY_SIZE, Unpack};
use super::encoding::{
    MAX_DEPTH, MOST_FOR_A_NUMBER, Prefixes, Writer, most_for_a_tensor, pack_signature, tag, take_number,
    take_packed_signature,
};
use super::tensor::{Tensor, TensorState, Words};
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
    /// The key is the first `size` of these. The rest is room, so that adding to it is a plain store.
    bytes: Vec<u8>,
    size: usize,
    open: Vec<Open>,
    fields: Vec<Span>,
    scratch: Vec<u8>,
    prefixes: Prefixes,
    digest: Option<Box<blake3::Hasher>>,
    /// Set by a value that keeps the key out of stores.
    local_kind: Option<KeyKind>,
    error: Option<Error>,
    /// For a caller that will want the canonical bytes anyway.
    never_packs: bool,
    is_packed: bool,
    unpacking: Unpacking,
}

impl KeyBuilder {
    /// One whose keys are never packed.
    pub(crate) fn canonical() -> Self {
        Self { never_packs: true, ..Self::default() }
    }

    /// Starts another key.
    #[inline]
    pub fn reset(&mut self) {
        self.is_packed = false;
        self.size = 0;
        self.open.clear();
        self.fields.clear();
        self.local_kind = None;
        self.error = None;
    }

    /// Runs a step. A key that lacks a field would find the wrong value, so a failure spoils the whole key.
    #[inline]
    pub(crate) fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None => step(self).inspect_err(|error| self.error = Some(error.clone())),
        }
    }

    /// Appends at most `most` bytes.
    #[inline]
    fn write(&mut self, most: usize, write: impl FnOnce(&mut Writer<'_>)) -> Result<()> {
        self.make_room(most)?;
        let mut writer = Writer { out: &mut self.bytes, at: self.size };
        write(&mut writer);
        self.size = writer.at;
        self.check_size()
    }

    #[inline]
    fn make_room(&mut self, more: usize) -> Result<()> {
        if self.bytes.len() - self.size < more { self.grow(more) } else { Ok(()) }
    }

    #[inline]
    fn check_size(&self) -> Result<()> {
        if self.size > MAX_KEY_SIZE { Err(too_large()) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<()> {
        if more > MAX_KEY_SIZE + MOST_FOR_A_NUMBER {
            return Err(too_large());
        }
        let size = self.size + more + 512;
        self.bytes.try_reserve(size - self.bytes.len()).map_err(|_| Error::out_of_memory(size))?;
        self.bytes.resize(size, 0);
        Ok(())
    }

    /// Adds a value of at most `most` bytes, after its name if it is a field.
    #[inline]
    fn value(&mut self, name: Option<&[u8]>, most: usize, write: impl FnOnce(&mut Writer<'_>)) -> Result<()> {
        self.step(|this| {
            if name.is_some() || !matches!(this.open.last(), Some(Open::List)) {
                this.begin_field(name)?;
            }
            this.write(most, write)
        })
    }

    fn begin_field(&mut self, name: Option<&[u8]>) -> Result<()> {
        let (start, name) = match (self.open.last(), name) {
            (Some(Open::Digest), _) => return Err(Error::invalid("a digest is open: end it before the next field")),
            (_, None) => return Err(Error::invalid("a field outside a list needs a name")),
            (Some(Open::List), Some(name)) => {
                return Err(Error::invalid(format!("\"{}\" is an item of a list, which has no name", Escaped(name))));
            }
            (_, Some(name)) => (self.size, name),
        };
        self.write(MOST_FOR_A_NUMBER + name.len(), |out| {
            out.number(name.len() as u64 + 1);
            out.bytes(name);
        })?;
        self.fields.try_reserve(1).map_err(|_| Error::out_of_memory(start))?;
        self.fields.push(Span { whole: start..start, name: self.size - name.len()..self.size });
        Ok(())
    }

    /// Adds a value.
    #[inline]
    pub fn add(&mut self, name: Option<&[u8]>, value: Scalar<'_>) -> Result<()> {
        let content = if let Scalar::String(content) | Scalar::Bytes(content) = value { content } else { &[] };
        self.value(name, MOST_FOR_A_NUMBER + content.len(), |out| match value {
            Scalar::None => out.byte(tag::NONE),
            Scalar::Bool(value) => out.byte(if value { tag::TRUE } else { tag::FALSE }),
            Scalar::Int(value) => out.integer(value),
            Scalar::Uint(value) => {
                out.byte(tag::NATURAL);
                out.number(value);
            }
            Scalar::Float(value) => {
                out.byte(tag::FLOAT);
                out.bytes(&value.to_le_bytes());
            }
            Scalar::String(_) | Scalar::Bytes(_) => {
                out.byte(if matches!(value, Scalar::String(_)) { tag::STRING } else { tag::BYTES });
                out.number(content.len() as u64);
                out.bytes(content);
            }
        })
    }

    /// Adds a tensor's dtype, device, shape and strides, as a map with those names.
    #[inline]
    pub fn add_tensor_signature(&mut self, name: Option<&[u8]>, tensor: &Tensor<'_>) -> Result<()> {
        let is_plain_item = name.is_none()
            && matches!(self.open.last(), Some(Open::List))
            && self.open.len() + 2 <= MAX_DEPTH
            && self.error.is_none();
        if is_plain_item && !self.never_packs && self.try_to_pack(tensor) {
            self.is_packed = true;
            return Ok(());
        }
        self.add_any_signature(name, tensor)
    }

    fn add_any_signature(&mut self, name: Option<&[u8]>, tensor: &Tensor<'_>) -> Result<()> {
        self.step(|this| {
            this.check_depth(2)?;
            this.value(name, 0, |_| ())?;
            this.is_packed |= !this.never_packs;
            if this.never_packs { this.write_signature(tensor) } else { this.pack_or_write_signature(tensor) }
        })
    }

    /// Adds a list of tensors' signatures.
    #[inline]
    pub(crate) fn add_tensor_signatures<'a>(
        &mut self,
        name: Option<&[u8]>,
        tensors: impl Iterator<Item = Result<Tensor<'a>>>,
    ) -> Result<()> {
        self.begin_list(name)?;
        self.step(|this| {
            for tensor in tensors {
                this.check_depth(2)?;
                this.write_signature(&tensor?)?;
            }
            Ok(())
        })?;
        self.end()
    }

    /// Only into the room that there is.
    #[inline(always)]
    fn try_to_pack(&mut self, tensor: &Tensor<'_>) -> bool {
        let room = self.bytes.get_mut(self.size..).unwrap_or_default();
        pack_signature(room, tensor).map(|size| self.size += size).is_some()
    }

    #[inline(never)]
    fn pack_or_write_signature(&mut self, tensor: &Tensor<'_>) -> Result<()> {
        self.make_room(most_for_a_tensor(tensor))?;
        if self.try_to_pack(tensor) { self.check_size() } else { self.write_signature(tensor) }
    }

    #[inline(always)]
    fn write_signature(&mut self, tensor: &Tensor<'_>) -> Result<()> {
        tensor.check()?;
        self.make_room(most_for_a_tensor(tensor))?;
        let mut writer = Writer { out: &mut self.bytes, at: self.size };
        writer.signature(self.prefixes.of(tensor), tensor);
        self.size = writer.at;
        self.check_size()
    }

    /// Adds a tensor's state. The key then never reaches a store, and without a version it is never cached.
    pub fn add_tensor_state(&mut self, name: Option<&[u8]>, state: &TensorState<'_>) -> Result<()> {
        self.step(|_| state.tensor.check())?;
        self.note_state(state.version);
        self.value(name, most_for_a_tensor(&state.tensor), |out| out.state(state))
    }

    fn note_state(&mut self, version: u64) {
        let kind = if version == TensorState::NO_VERSION { KeyKind::UNCACHEABLE } else { KeyKind::STATE };
        self.local_kind = self.local_kind.filter(|&earlier| earlier == KeyKind::UNCACHEABLE).or(Some(kind));
    }

    #[inline]
    fn check_depth(&self, more: usize) -> Result<()> {
        if self.open.len() + more > MAX_DEPTH {
            return Err(Error::limit("lists and maps are nested deeper than the limit of 64"));
        }
        Ok(())
    }

    fn begin(&mut self, name: Option<&[u8]>, tag: u8) -> Result<()> {
        self.step(|this| this.check_depth((tag != tag::DIGEST).into()))?;
        self.value(name, 1, |out| out.byte(tag))?;
        self.open.push(match tag {
            tag::LIST => Open::List,
            tag::MAP => Open::Map(self.fields.len()),
            _ => Open::Digest,
        });
        Ok(())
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
                Open::Digest => {
                    let digest = this.digest.get_or_insert_default().finalize();
                    return this.write(blake3::OUT_LEN, |out| out.bytes(digest.as_bytes()));
                }
                Open::List => {}
                Open::Map(first) => {
                    this.sort_fields(first)?;
                    this.fields.truncate(first);
                }
            }
            this.write(1, |out| out.byte(tag::END))
        })
    }

    /// Adds what is encoded already, as if by the calls that would have written it. So a map's fields may be in any
    /// order, and lists and maps may be left open.
    pub(crate) fn add_encoded(&mut self, mut rest: &[u8]) -> Result<()> {
        while !rest.is_empty() {
            self.step(|this| {
                this.add_next(&mut rest).unwrap_or_else(|| Err(Error::invalid("data is not an encoded key")))
            })?;
        }
        Ok(())
    }

    fn add_next(&mut self, rest: &mut &[u8]) -> Option<Result<()>> {
        fn sized<'a>(rest: &mut &'a [u8], less: u64) -> Option<&'a [u8]> {
            let size = take_number(rest)?.checked_sub(less)?;
            rest.split_off(..size.try_into().ok()?)
        }
        if rest.first() == Some(&tag::END) {
            return rest.split_off_first().map(|_| self.end());
        }
        let name = if matches!(self.open.last(), Some(Open::List)) { None } else { Some(sized(rest, 1)?) };
        let whole = *rest;
        match *rest.split_off_first()? {
            tag @ (tag::LIST | tag::MAP) => return Some(self.begin(name, tag)),
            tag::NONE | tag::FALSE | tag::TRUE => {}
            tag::NATURAL => _ = take_number(rest)?,
            tag::NEGATIVE => _ = i64::try_from(take_number(rest)?).ok()?,
            tag::FLOAT => _ = rest.split_off(..8)?,
            tag::DIGEST => _ = rest.split_off(..blake3::OUT_LEN)?,
            tag::STRING | tag::BYTES => _ = sized(rest, 0)?,
            tag::SIGNATURE => {
                *rest = whole;
                return take_packed_signature(rest, |tensor| self.add_tensor_signature(name, tensor));
            }
            tag::STATE => {
                let words = rest.split_off(..size_of::<Words>())?.as_chunks().0;
                let [_, _, layout, _, version, ..]: Words = std::array::from_fn(|at| u64::from_ne_bytes(words[at]));
                rest.split_off(..16 * (layout as u32 as usize))?;
                self.note_state(version);
            }
            _ => return None,
        }
        let value = &whole[..whole.len() - rest.len()];
        Some(self.value(name, value.len(), |out| out.bytes(value)))
    }

    /// The key so far. More fields may be added afterwards.
    #[inline]
    pub fn finish(&mut self) -> Result<Key<'_>> {
        self.step(|this| this.check_closed().and_then(|()| this.sort_fields(0)))?;
        if !self.is_packed {
            return Ok(self.canonical_key());
        }
        let key = self.packed_key(self.size);
        // Unpacking makes it at most six times as large.
        if key.bytes.len() > MAX_KEY_SIZE / 8 { key.unpacked() } else { Ok(key) }
    }

    /// The packed key of the fields so far and a list of signatures. The builder does not keep that list, or its error.
    #[inline(always)]
    pub(crate) fn finish_with_signatures<'a>(
        &mut self,
        name: &[u8],
        tensors: impl Iterator<Item = Tensor<'a>>,
    ) -> Result<Key<'_>> {
        self.error.clone().map_or_else(|| self.check_closed(), Err)?;
        let before = self.size;
        let written = self.append_signatures(name, tensors);
        let size = std::mem::replace(&mut self.size, before);
        written?;
        Ok(self.packed_key(size))
    }

    #[inline(always)]
    fn append_signatures<'a>(&mut self, name: &[u8], tensors: impl Iterator<Item = Tensor<'a>>) -> Result<()> {
        self.write(MOST_FOR_A_NUMBER + name.len(), |out| {
            out.number(name.len() as u64 + 1);
            out.bytes(name);
            out.byte(tag::LIST);
        })?;
        for tensor in tensors {
            if !self.try_to_pack(&tensor) {
                // A copy, so that the usual way keeps the tensor in registers.
                self.pack_or_write_signature(&{ tensor })?;
            }
        }
        self.write(1, |out| out.byte(tag::END))
    }

    #[inline]
    fn check_closed(&self) -> Result<()> {
        self.open
            .is_empty()
            .then_some(())
            .ok_or_else(|| Error::invalid("a list, map or digest is still open: end it first"))
    }

    #[inline]
    fn canonical_key(&self) -> Key<'_> {
        Key::new(self.local_kind.unwrap_or(KeyKind::BUILT), &self.bytes[..self.size])
    }

    #[inline]
    fn packed_key(&mut self, size: usize) -> Key<'_> {
        if self.unpacking.0.get().is_some() {
            self.unpacking = Unpacking::default();
        }
        Key::packed(&self.bytes[..size], &self.unpacking)
    }

    /// Orders the fields from `first` on, which reach to the end of the bytes.
    fn sort_fields(&mut self, first: usize) -> Result<()> {
        let (bytes, fields, scratch) = (&mut self.bytes[..self.size], &mut self.fields[first..], &mut self.scratch);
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

/// Holds the canonical form of one packed key, once that is asked for.
#[derive(Default)]
pub struct Unpacking(OnceLock<Borrowed>);

impl Unpack for Unpacking {
    fn unpack(&self, packed: &[u8]) -> Result<Key<'_>> {
        let Borrowed(builder) = self.0.get_or_init(|| {
            let spare = SPARE.try_with(Cell::take).ok().flatten();
            let mut builder = spare.unwrap_or_else(|| Box::new(KeyBuilder::canonical()));
            builder.reset();
            // It keeps its error.
            _ = builder.add_encoded(packed).and_then(|()| builder.finish());
            Borrowed(Some(builder))
        });
        let builder = builder.as_ref().expect("only dropping takes it");
        builder.error.clone().map_or_else(|| Ok(builder.canonical_key()), Err)
    }
}

thread_local! {
    /// So that a hit which has to unpack its key allocates nothing either.
    static SPARE: Cell<Option<Box<KeyBuilder>>> = const { Cell::new(None) };
}

/// Becomes its thread's spare builder again, unless it has grown large.
struct Borrowed(Option<Box<KeyBuilder>>);

impl Drop for Borrowed {
    fn drop(&mut self) {
        _ = SPARE.try_with(|spare| spare.set(self.0.take().filter(|builder| builder.bytes.len() <= 1 << 20)));
    }
}

#[cold]
fn too_large() -> Error {
    Error::limit("the key is over the limit of 64 MiB: add large content as a digest")
}
