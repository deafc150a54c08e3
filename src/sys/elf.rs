//! What both back ends read in an ELF image.

use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

pub fn build_id_in(notes: &[u8], align: u64) -> Option<Vec<u8>> {
    let mut notes =
        NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, align, notes).ok()?.map_while(Result::ok);
    let note = notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)?;
    Some(note.desc().into())
}
