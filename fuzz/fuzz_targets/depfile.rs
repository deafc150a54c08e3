//! Parsing a compiler's dependency file never panics, and gives back each name that was escaped as a compiler does it.

#![no_main]

use kilncache::internal::parse_depfile;

/// As GCC writes a name.
fn escape(name: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'#' => vec![b'\\', byte],
        b'$' => b"$$".to_vec(),
        _ => vec![byte],
    };
    name.iter().flat_map(escape).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(names) = parse_depfile(input) {
        assert!(names.iter().all(|name| !name.is_empty()));
        assert!(names.iter().map(Vec::len).sum::<usize>() <= input.len());
    }

    // Make has no way to write a line end, and none that is unambiguous for a backslash.
    let names: Vec<_> = input.split(|byte| b"\r\n\\".contains(byte)).filter(|name| !name.is_empty()).collect();
    let words: Vec<_> = [b"a.o:".to_vec()].into_iter().chain(names.iter().map(|name| escape(name))).collect();
    assert_eq!(parse_depfile(&words.join(&b" \\\n "[..])).unwrap(), names.into_iter().map(Vec::from).collect());
});
