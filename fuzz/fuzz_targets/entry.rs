//! Parsing and unpacking an entry, its dependencies or a manifest never panic, and what they accept can be written again
//! and means the same.

#![no_main]

use kilncache::internal::{Contents, Manifest};
use kilncache::{compression, format};
use twox_hash::XxHash3_128;

// The offsets of docs/format.md.
const CHECKSUM: usize = 16;
const CHECKED: usize = 32;
const PAYLOAD_SIZE: usize = 64;
const FIELD_SIZES: std::ops::Range<usize> = 88..104;
const FIELDS: usize = 112;

fn check(entry: &[u8]) {
    let Ok((header, offset)) = format::parse(entry, &[]) else { return };
    check_contents(entry, &header);
    if format::is_compressed(entry) {
        if let Ok(Ok(mut plain)) = compression::decompress(entry) {
            format::seal(&mut plain, None);
            assert_eq!(format::parse(&plain, &[]).unwrap(), (header, offset));
        }
        return;
    }
    if let Some(compressed) = compression::compress(entry) {
        assert_eq!(compression::decompress(&compressed).unwrap().unwrap(), entry);
    }
    let mut rewritten = format::begin(&header).unwrap();
    assert_eq!(rewritten.len(), offset);
    format::set_holds(&mut rewritten, format::holds(entry));
    rewritten.extend_from_slice(&entry[offset..]);
    format::seal(&mut rewritten, None);
    assert_eq!(format::parse(&rewritten, &[]).unwrap(), (header, offset));
    assert_eq!(rewritten[PAYLOAD_SIZE..FIELD_SIZES.end], entry[PAYLOAD_SIZE..FIELD_SIZES.end]);
}

fn check_contents(entry: &[u8], header: &format::Header<'_>) {
    match Contents::of(entry.to_vec()) {
        Ok(Ok(Contents::Manifest(manifest))) => check_manifest(&manifest),
        Ok(Ok(Contents::Value(stored))) => {
            let mut rewritten = format::begin(header).unwrap();
            format::add_dependencies(&mut rewritten, &stored.dependencies);
            rewritten.extend_from_slice(&stored.payload);
            format::seal(&mut rewritten, None);
            let Ok(Ok(Contents::Value(again))) = Contents::of(rewritten) else { panic!("it is no longer a value") };
            assert_eq!((&again.dependencies, &*again.payload), (&stored.dependencies, &*stored.payload));
            stored.dependencies.iter().for_each(|dependency| assert!(!dependency.to_string().contains('\n')));
        }
        _ => {}
    }
}

/// A writer makes the next manifest from the one that it read.
fn check_manifest(manifest: &Manifest) {
    let next = Manifest::new(manifest.variants());
    assert!(next.includes(manifest) && manifest.includes(&next));
    let mut payload = Vec::new();
    manifest.encode(&mut payload);
    assert_eq!(Manifest::decode(&payload).as_ref(), Some(manifest));
}

// Not `format::seal`, which may trust the sizes, and would repair the ones that are under test.
fn fix_checksum(entry: &mut [u8]) {
    let checksum = XxHash3_128::oneshot(&entry[CHECKED..]);
    entry[CHECKSUM..CHECKED].copy_from_slice(&checksum.to_le_bytes());
}

fn fix_payload_size(entry: &mut [u8]) {
    let fields: u64 = entry[FIELD_SIZES].as_chunks().0.iter().map(|&size| u64::from(u32::from_le_bytes(size))).sum();
    // Wraps on purpose: a parser whose own sum wraps would accept the result.
    let size = (entry.len() as u64).wrapping_sub((FIELDS as u64 + fields).next_multiple_of(64));
    entry[PAYLOAD_SIZE..][..8].copy_from_slice(&size.to_le_bytes());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    Manifest::decode(input).inspect(check_manifest);
    if input.len() >= FIELDS {
        // No mutation guesses a checksum, so each is also tried with what would stop it early put right.
        let mut entry = input.to_vec();
        fix_checksum(&mut entry);
        check(&entry);
        fix_payload_size(&mut entry);
        fix_checksum(&mut entry);
        check(&entry);
    }
});
