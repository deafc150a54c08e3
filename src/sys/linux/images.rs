//! The program and the libraries that are loaded.

use std::ffi::{OsStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::sys::elf::build_id_in;

pub struct Image {
    start: usize,
    pub build_id: Option<Vec<u8>>,
}

impl Image {
    /// The kernel renames the mapping of a file that was replaced, so this fails rather than open the newer build.
    pub fn open(&self) -> io::Result<File> {
        let maps = std::fs::read("/proc/self/maps")?;
        let path = maps.split(|&byte| byte == b'\n').find_map(|line| {
            let mut bounds = line.split(|byte| b"- ".contains(byte));
            let mut bound = || usize::from_str_radix(str::from_utf8(bounds.next()?).ok()?, 16).ok();
            (bound()?..bound()?).contains(&self.start).then_some(&line[line.iter().position(|&byte| byte == b'/')?..])
        });
        let path = OsStr::from_bytes(path.ok_or(io::ErrorKind::NotFound)?);
        File::open(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    }
}

struct Search {
    address: usize,
    image: Option<Image>,
}

pub fn holding(address: usize) -> Option<Image> {
    let mut search = Search { address, image: None };
    // SAFETY: `visit` is given `search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.image
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that stays mapped during this call, and `search` is ours.
    let (object, search) = unsafe { (&*object, &mut *search.cast::<Search>()) };
    // SAFETY: as above.
    let segments = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let of_type = |kind| {
        segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            (start..start + segment.p_memsz as usize, segment.p_align)
        })
    };
    let is_loaded = |address| of_type(libc::PT_LOAD).any(|(range, _)| range.contains(&address));
    if is_loaded(search.address) {
        let build_id = of_type(libc::PT_NOTE).filter(|(range, _)| is_loaded(range.start)).find_map(|(range, align)| {
            let notes = std::ptr::with_exposed_provenance(range.start);
            // SAFETY: the notes lie in a loaded segment.
            build_id_in(unsafe { std::slice::from_raw_parts(notes, range.len()) }, align)
        });
        search.image = of_type(libc::PT_LOAD).next().map(|(range, _)| Image { start: range.start, build_id });
    }
    search.image.is_some().into()
}
