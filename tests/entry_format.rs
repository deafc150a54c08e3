//! The entry format of docs/format.md: what was written once stays readable, and nothing damaged gets through.

use std::path::Path;

use fastrand::Rng;
use kilncache::format::{self, Flaw, Header};
use kilncache::{Cache, Options, Payload, Request, Result, Store, StoreOptions, ValueType, compression};

struct Sample {
    name: &'static str,
    key: &'static [u8],
    payload: &'static [u8],
}

/// What `tests/samples/v1` holds. Those files never change: a new format gets a folder of its own.
const V1: [Sample; 4] = [
    Sample { name: "kernels", key: b"add f32[8]", payload: b"machine code\0\x01\xfe\xff" },
    Sample { name: "kernels", key: b"", payload: b"the value of the empty key" },
    Sample { name: "kernels", key: b"empty payload", payload: b"" },
    Sample { name: "noyaux-é-窯", key: b"\0\xff", payload: b"under a name that is not ASCII" },
];
const COMPAT: &str = "sample-compiler 1.0";

struct Verbatim;

impl ValueType<Vec<u8>> for Verbatim {
    fn is_serializable(&self) -> bool {
        true
    }

    fn serialize(&self, value: &Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(value);
        Ok(())
    }

    fn deserialize(&self, payload: Payload) -> Result<Vec<u8>> {
        Ok(payload.to_vec())
    }
}

fn load(folder: &str, name: &str, compat: &str, key: &[u8]) -> Option<Vec<u8>> {
    load_for(&Request::default(), folder, name, compat, key)
}

fn load_for(request: &Request<'_>, folder: &str, name: &str, compat: &str, key: &[u8]) -> Option<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(folder);
    let mut store_options = StoreOptions::default();
    store_options.read_only = true;
    let mut options = Options::default();
    options.name = name.into();
    options.compat = compat.into();
    let cache = Cache::with_value_type(options, Verbatim);
    cache.attach(&Store::open(Some(root.as_os_str()), store_options).unwrap()).unwrap();
    cache.get(key, request).unwrap().map(|value| value.to_vec())
}

#[test]
fn the_samples_of_format_1_load() {
    for Sample { name, key, payload } in V1 {
        assert_eq!(load("v1", name, COMPAT, key).as_deref(), Some(payload), "{name}, {key:?}");
    }
}

#[test]
fn the_sample_of_format_2_loads() {
    assert_eq!(load("v2", "kernels", COMPAT, b"add f32[8]"), Some(b"machine code\0".repeat(1000)));
}

/// One manifest lists two entries. The newer is compressed, and has only a guard. The older has each kind of dependency:
/// the three below, the variable CARGO_PKG_NAME, a program that does not exist, and a guard.
#[test]
fn the_samples_of_format_3_load_where_their_dependencies_hold() {
    let root = tempfile::tempdir().unwrap();
    let load = |device: &[u8]| {
        let (roots, guard, mut request) = ([root.path()], |guard: &[u8]| guard == device, Request::default());
        request.roots = &roots;
        request.guard = Some(&guard);
        load_for(&request, "v3", "kernels", COMPAT, b"add f32[8]")
    };
    assert_eq!(load(b"sm_90"), Some(b"machine code\0".repeat(1000)));
    assert_eq!(load(b"sm_80"), None);

    std::fs::create_dir(root.path().join("include")).unwrap();
    let write = |name, text| std::fs::write(root.path().join(name), text).unwrap();
    write("include/tile.h", "#define TILE 16\n");
    assert_eq!(load(b"sm_80").as_deref(), Some(&b"machine code for tiles of 16"[..]));
    assert_eq!(load(b"sm_70"), None);
    for name in ["tile.h", "include/more.h", "include/tile.h"] {
        write(name, "#define TILE 32\n");
        assert_eq!(load(b"sm_80"), None, "{name}");
        std::fs::remove_file(root.path().join(name)).unwrap();
    }
}

#[test]
fn a_sample_is_a_miss_under_another_name_or_compat() {
    for Sample { name, key, .. } in V1 {
        assert_eq!(load("v1", "another name", COMPAT, key), None);
        assert_eq!(load("v1", name, "another compat", key), None);
    }
}

fn random_bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
}

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..8)).map(|_| if rng.bool() { rng.alphanumeric() } else { rng.char(..) }).collect()
}

/// Calls `check` with random entries, each beside the header and payload that it was made from.
fn for_random_entries(count: u64, check: impl Fn(&mut Rng, &[u8], &Header<'_>, &[u8])) {
    for seed in 0..count {
        let rng = &mut Rng::with_seed(seed);
        let [name, compat, producer] = [(); 3].map(|()| random_text(rng));
        let (key, payload) = (random_bytes(rng, 70), random_bytes(rng, 300));
        let header = Header {
            name: &name,
            compat: &compat,
            producer: &producer,
            key: (&key).into(),
            build_ns: rng.u64(..),
            created_ns: rng.u64(..),
        };
        let mut entry = format::begin(&header).unwrap();
        entry.extend_from_slice(&payload);
        format::seal(&mut entry, None);
        check(rng, &entry, &header, &payload);
    }
}

fn is_damaged(entry: &[u8]) -> bool {
    matches!(format::parse(entry, &[]), Err(Flaw::Damaged(_)))
}

#[test]
fn an_entry_parses_to_what_it_was_made_from() {
    for_random_entries(2000, |_, entry, header, payload| {
        let (parsed, offset) = format::parse(entry, &[]).unwrap();
        assert_eq!((&parsed, &entry[offset..]), (header, payload));
        assert_eq!(offset % 64, 0);
    });
}

#[test]
fn every_truncation_and_extension_is_damage() {
    for_random_entries(100, |_, entry, header, _| {
        for size in (0..entry.len() + 70).filter(|&size| size != entry.len()) {
            let mut resized = entry.to_vec();
            resized.resize(size, 0);
            assert!(is_damaged(&resized), "{header:?} at {size} bytes");
        }
    });
}

#[test]
fn every_flipped_bit_is_damage() {
    for_random_entries(30, |_, entry, header, _| {
        for bit in 0..entry.len() * 8 {
            let mut flipped = entry.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(is_damaged(&flipped), "{header:?} with bit {bit} flipped");
        }
    });
}

#[test]
fn a_random_splice_is_refused() {
    for_random_entries(500, |rng, entry, header, _| {
        for _ in 0..40 {
            let start = rng.usize(..entry.len());
            let end = entry.len().min(start + rng.usize(..=8));
            let spliced = [&entry[..start], &random_bytes(rng, 8), &entry[end..]].concat();
            assert!(spliced == entry || format::parse(&spliced, &[]).is_err(), "{header:?} spliced at {start}");
        }
    });
}

#[test]
fn a_wrong_size_is_damage_even_under_a_right_checksum() {
    for_random_entries(100, |_, entry, header, _| {
        // The halves of the payload's size, then the sizes of name, compat, producer and key.
        for offset in [64, 68, 88, 92, 96, 100] {
            for size in [entry.len() as u32, i32::MAX as u32, u32::MAX] {
                let mut forged = entry.to_vec();
                forged[offset..offset + 4].copy_from_slice(&size.to_le_bytes());
                let checksum = twox_hash::XxHash3_128::oneshot(&forged[32..]);
                forged[16..32].copy_from_slice(&checksum.to_le_bytes());
                assert!(is_damaged(&forged), "{header:?} with {size} at {offset}");
            }
        }
    });
}

#[test]
fn a_newer_format_is_told_from_damage() {
    for_random_entries(100, |rng, entry, _, _| {
        let version = rng.u32(4..);
        let newer = [&entry[..8], &version.to_le_bytes(), &(!version).to_le_bytes(), &random_bytes(rng, 200)].concat();
        assert_eq!(format::parse(&newer, &[]), Err(Flaw::Newer), "format {version}");
    });
}

fn compressed_entry() -> Vec<u8> {
    let header = Header { name: "n", compat: "c", producer: "p", key: "key".into(), build_ns: 1, created_ns: 2 };
    let plain = [format::begin(&header).unwrap(), b"machine code".repeat(1000)].concat();
    let mut entry = compression::compress(&plain).unwrap();
    format::seal(&mut entry, None);
    entry
}

#[test]
fn a_compressed_entry_cannot_pass_for_a_plain_one() {
    let mut entry = compressed_entry();
    assert!(format::parse(&entry, &[]).is_ok());
    entry[8..16].copy_from_slice(&[1u32.to_le_bytes(), (!1u32).to_le_bytes()].concat());
    assert!(is_damaged(&entry));
}

#[test]
fn a_frame_that_states_a_false_size_is_damage() {
    let entry = compressed_entry();
    let header = &entry[..format::payload_start(&entry) as usize];
    // A frame of one segment with a size of 8 bytes, and one block that repeats a byte 100 times.
    let frame =
        |size: u64| [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0], &size.to_le_bytes()[..], &[0x23, 0x03, 0x00, b'x']].concat();
    let unpack = |size| compression::decompress(&[header, &frame(size)].concat()).unwrap();
    assert!(unpack(100).unwrap().ends_with(&[b'x'; 100]));
    for size in [0, 99, 101] {
        assert_eq!(unpack(size), Err(Flaw::Damaged("its payload does not unpack")));
    }
    for size in [1 << 20, 3 << 30, u64::MAX - 2, u64::MAX] {
        assert!(matches!(unpack(size), Err(Flaw::Damaged(why)) if why.contains("over the limit")), "{size}");
    }
}
