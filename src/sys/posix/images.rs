//! The program and the libraries that are loaded, by `dladdr` and the headers that it points to.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::NativeEndian;

pub struct Image {
    path: PathBuf,
    /// What cannot have changed since it was loaded, each with its place in the file.
    constant: Vec<(u64, &'static [u8])>,
    pub build_id: Option<Vec<u8>>,
}

impl Image {
    /// Fails rather than open a newer build that has taken the file's name.
    pub fn open(&self) -> io::Result<File> {
        const PIECE: usize = 1 << 20;
        let problem = |error: &dyn std::fmt::Display| io::Error::other(format!("{}: {error}", self.path.display()));
        let (file, mut buffer) = (File::open(&self.path).map_err(|error| problem(&error))?, vec![0; PIECE]);
        for &(start, loaded) in &self.constant {
            for (at, piece) in (start..).step_by(PIECE).zip(loaded.chunks(PIECE)) {
                if file.read_exact_at(&mut buffer[..piece.len()], at).is_err() || buffer[..piece.len()] != *piece {
                    return Err(problem(&"it was replaced after it was loaded"));
                }
            }
        }
        Ok(file)
    }
}

pub fn holding(address: usize) -> Option<Image> {
    // SAFETY: `dladdr` only compares the address, and describes an image that the caller keeps loaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(std::ptr::without_provenance(address), &raw mut found) == 0 || found.dli_fname.is_null() {
            return None;
        }
        let path = OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into();
        Some(read_headers(found.dli_fbase.cast(), path))
    }
}

/// # Safety
/// A loaded image starts at `start`.
#[cfg(not(target_vendor = "apple"))]
unsafe fn read_headers(start: *const u8, path: PathBuf) -> Image {
    use object::elf::{FileHeader64, PF_R, PF_W, PT_LOAD, PT_NOTE, ProgramHeader64};

    // SAFETY: the image's first segment holds its header, and its table of segments.
    let segments: &[ProgramHeader64<NativeEndian>] = unsafe {
        let header = &*start.cast::<FileHeader64<NativeEndian>>();
        let table = start.add(header.e_phoff.get(NativeEndian) as usize);
        std::slice::from_raw_parts(table.cast(), header.e_phnum.get(NativeEndian).into())
    };
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type.get(NativeEndian) == kind);
    let base = of_type(PT_LOAD).next().map_or(0, |first| first.p_vaddr.get(NativeEndian));
    let bytes = |segment: &ProgramHeader64<NativeEndian>| {
        let (at, size) = (segment.p_vaddr.get(NativeEndian).checked_sub(base)?, segment.p_filesz.get(NativeEndian));
        // SAFETY: it is a readable segment, or notes, which lie in one.
        Some(unsafe { std::slice::from_raw_parts(start.add(at as usize), size as usize) })
    };
    let constant = of_type(PT_LOAD).filter(|segment| segment.p_flags.get(NativeEndian) & (PF_R | PF_W) == PF_R);
    Image {
        path,
        constant: constant.filter_map(|segment| Some((segment.p_offset.get(NativeEndian), bytes(segment)?))).collect(),
        build_id: of_type(PT_NOTE)
            .find_map(|notes| crate::sys::elf::build_id_in(bytes(notes)?, notes.p_align.get(NativeEndian))),
    }
}

/// # Safety
/// A loaded image starts at `start`.
#[cfg(target_vendor = "apple")]
unsafe fn read_headers(start: *const u8, path: PathBuf) -> Image {
    use object::macho::MachHeader64;
    use object::read::macho::MachHeader;

    // SAFETY: the image starts with its header, and its load commands follow.
    let (header, bytes) = unsafe {
        let header = &*start.cast::<MachHeader64<NativeEndian>>();
        (header, std::slice::from_raw_parts(start, size_of_val(header) + header.sizeofcmds(NativeEndian) as usize))
    };
    Image {
        path,
        constant: vec![(0, bytes)],
        build_id: header.uuid(NativeEndian, bytes, 0).ok().flatten().map(Vec::from),
    }
}
