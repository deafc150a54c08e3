//! Built keys: equal exactly when their fields are, and the same bytes in every release.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use kilncache::{Cache, Error, ErrorKind, Field, Key, KeyBuilder, KeyKind, Options, Request, Result, Scalar, Tensor};

type Fields = BTreeMap<&'static [u8], Value>;

/// What a key means. Its derived equality is the one that the bytes must have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Value {
    None,
    Bool(bool),
    Integer(i128),
    Float(u64),
    String(&'static [u8]),
    Bytes(&'static [u8]),
    Digest(&'static [u8]),
    List(Vec<Value>),
    Map(Fields),
}

// Few, so that keys recur, and made of the grammar's own tags, so that an ambiguity would show.
const TEXTS: [&[u8]; 10] = [b"", b"a", b"b", b"ab", b"\0", b"\x01", b"\x02a\x01", b"\x07\x01a", b"\xff", &[b'a'; 127]];
const INTEGERS: [i128; 9] = [0, 1, -1, 127, 128, -129, i64::MIN as i128, i64::MAX as i128, u64::MAX as i128];
const FLOATS: [f64; 5] = [0.0, -0.0, 1.0, f64::NAN, -f64::NAN];

fn random_fields(rng: &mut Rng, depth: u32) -> Fields {
    (0..rng.usize(..4)).map(|_| (rng.choice(TEXTS).unwrap(), random_value(rng, depth))).collect()
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    let text = rng.choice(TEXTS).unwrap();
    match rng.u8(..if depth == 0 { 7 } else { 13 }) {
        0 => Value::None,
        1 => Value::Bool(rng.bool()),
        2 => Value::Integer(rng.choice(INTEGERS).unwrap()),
        3 => Value::Float(rng.choice(FLOATS).unwrap().to_bits()),
        4 => Value::String(text),
        5 => Value::Bytes(text),
        6 => Value::Digest(text),
        7..10 => Value::List((0..rng.usize(..3)).map(|_| random_value(rng, depth - 1)).collect()),
        _ => Value::Map(random_fields(rng, depth - 1)),
    }
}

/// Chooses at random all that must not matter: the order of fields, an integer's signedness, a digest's pieces.
fn add_fields(builder: &mut KeyBuilder, fields: &Fields, rng: &mut Rng) -> Result<()> {
    let mut fields: Vec<_> = fields.iter().collect();
    rng.shuffle(&mut fields);
    fields.into_iter().try_for_each(|(name, value)| add_value(builder, Some(name), value, rng))
}

fn add_value(builder: &mut KeyBuilder, name: Option<&[u8]>, value: &Value, rng: &mut Rng) -> Result<()> {
    match *value {
        Value::None => builder.add(name, Scalar::None),
        Value::Bool(value) => builder.add(name, Scalar::Bool(value)),
        Value::Integer(value) => {
            let forms = [value.try_into().map(Scalar::Int), value.try_into().map(Scalar::Uint)];
            builder.add(name, rng.choice(forms.into_iter().flatten().collect::<Vec<_>>()).unwrap())
        }
        Value::Float(bits) => builder.add(name, Scalar::Float(f64::from_bits(bits))),
        Value::String(text) => builder.add(name, Scalar::String(text)),
        Value::Bytes(bytes) => builder.add(name, Scalar::Bytes(bytes)),
        Value::Digest(content) => {
            builder.begin_digest(name)?;
            content.chunks(rng.usize(1..4)).try_for_each(|piece| builder.update_digest(piece))?;
            builder.end()
        }
        Value::List(ref items) => {
            builder.begin_list(name)?;
            items.iter().try_for_each(|item| add_value(builder, None, item, rng))?;
            builder.end()
        }
        Value::Map(ref fields) => {
            builder.begin_map(name)?;
            add_fields(builder, fields, rng)?;
            builder.end()
        }
    }
}

fn encode(builder: &mut KeyBuilder, fields: &Fields, rng: &mut Rng) -> Result<Vec<u8>> {
    builder.reset();
    add_fields(builder, fields, rng)?;
    Ok(builder.finish()?.bytes().to_vec())
}

/// The key whose only field is `x`.
fn encode_one(value: Value) -> Result<Vec<u8>> {
    encode(&mut KeyBuilder::default(), &Fields::from([(&b"x"[..], value)]), &mut Rng::with_seed(0))
}

fn means(field: &Field<'_>, value: &Value) -> bool {
    match (field, value) {
        (Field::None, Value::None) => true,
        (Field::Bool(a), Value::Bool(b)) => a == b,
        (Field::Integer(a), Value::Integer(b)) => a == b,
        (Field::Float(a), Value::Float(b)) => a == b,
        (Field::String(a), Value::String(b)) | (Field::Bytes(a), Value::Bytes(b)) => a == b,
        (Field::Digest(digest), Value::Digest(content)) => digest == blake3::hash(content).as_bytes(),
        (Field::List(a), Value::List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| means(a, b)),
        (Field::Map(a), Value::Map(b)) => a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| means(a, b)),
        _ => false,
    }
}

/// Seeded keys, all from one builder, with their bytes.
fn random_keys(count: u64) -> impl Iterator<Item = (Fields, Vec<u8>)> {
    let mut builder = KeyBuilder::default();
    (0..count).map(Rng::with_seed).zip((0..4).cycle()).map(move |(mut rng, depth)| {
        let fields = random_fields(&mut rng, depth);
        let bytes = encode(&mut builder, &fields, &mut rng).unwrap();
        (fields, bytes)
    })
}

#[test]
fn equal_fields_give_equal_keys_however_they_are_added() {
    let mut rng = Rng::with_seed(1);
    for (fields, bytes) in random_keys(20_000) {
        assert_eq!(encode(&mut KeyBuilder::default(), &fields, &mut rng).unwrap(), bytes, "{fields:?}");
    }
}

#[test]
fn different_fields_give_different_keys() {
    let mut seen = HashMap::new();
    for (fields, bytes) in random_keys(50_000) {
        assert_eq!(*seen.entry(bytes).or_insert_with(|| fields.clone()), fields);
    }
    assert!(seen.len() > 20_000, "only {} distinct keys were tried", seen.len());
}

#[test]
fn a_key_decodes_to_its_fields_and_prints_without_control_characters() {
    for (fields, bytes) in random_keys(20_000) {
        let (decoded, expected) = (Field::decode(&bytes).unwrap(), Value::Map(fields));
        assert!(means(&decoded, &expected), "{decoded} is not {expected:?}");
        assert!(!Key::built(&bytes).to_string().contains(char::is_control), "{expected:?}");
    }
}

#[test]
fn fields_may_be_added_after_a_finish() {
    let mut rng = Rng::with_seed(2);
    for (fields, bytes) in random_keys(2_000) {
        let mut builder = KeyBuilder::default();
        for (name, value) in fields.iter().rev() {
            add_value(&mut builder, Some(name), value, &mut rng).unwrap();
            builder.finish().unwrap();
        }
        assert_eq!(builder.finish().unwrap().bytes(), bytes, "{fields:?}");
    }
}

fn unhex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// Derived from the grammar in docs/format.md. Stores hold these bytes, so they never change.
#[test]
fn the_test_vectors_hold() {
    let shape = Value::List(vec![Value::Integer(8), Value::Integer(128)]);
    let map = Fields::from([(&b"b"[..], Value::None), (b"ab", Value::Bool(true)), (b"", Value::Bool(false))]);
    // BLAKE3's published digest of no input.
    let digest = "09 af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";
    for (value, hex, text) in [
        (Value::None, "01", "none"),
        (Value::Bool(false), "02", "false"),
        (Value::Bool(true), "03", "true"),
        (Value::Integer(0), "04 00", "0"),
        (Value::Integer(300), "04 ac02", "300"),
        (Value::Integer(u64::MAX.into()), "04 ffffffffffffffffff01", "18446744073709551615"),
        (Value::Integer(-1), "05 00", "-1"),
        (Value::Integer(i64::MIN.into()), "05 ffffffffffffffff7f", "-9223372036854775808"),
        (Value::Float(1.5f64.to_bits()), "06 000000000000f83f", "1.5"),
        (Value::Float(1 << 63), "06 0000000000000080", "-0.0"),
        (Value::Float(0x7ff8 << 48 | 1), "06 010000000000f87f", "NaN(0x7ff8000000000001)"),
        (Value::String("é\n".as_bytes()), "07 03 c3a90a", r#""é\n""#),
        (Value::Bytes(b"\0\xff"), "08 02 00ff", "0x00ff"),
        (Value::Digest(b""), digest, "blake3:af1349b9f5f9a1a6"),
        (Value::List(Vec::new()), "0a 00", "[]"),
        (shape, "0a 0408 048001 00", "[8,128]"),
        (Value::Map(Fields::new()), "0b 00", "{}"),
        (Value::Map(map), "0b 01 02 036162 03 0262 01 00", "{: false, ab: true, b: none}"),
    ] {
        let bytes = encode_one(value).unwrap();
        assert_eq!(bytes, unhex(&format!("02 78 {hex}")), "{text}");
        assert_eq!(Key::built(&bytes).to_string(), format!("{{x: {text}}}"));
    }
    assert_eq!(KeyBuilder::default().finish().unwrap().bytes(), b"");
}

#[test]
fn bytes_that_no_builder_makes_do_not_decode() {
    for (hex, flaw) in [
        ("0278", "no value"),
        ("0278 0c", "an unknown tag"),
        ("0278 01 00", "an end with nothing open"),
        ("0278 0a 01", "a list left open"),
        ("0278 04 8000", "a padded number"),
        ("0278 04 ffffffffffffffffff02", "a number over 64 bits"),
        ("0278 05 80808080808080808001", "an integer below the least"),
        ("0278 07 ffffffffffffffffff01 61", "a size beyond the end"),
        ("0279 01 0278 01", "names out of order"),
        ("0278 01 0278 01", "a name twice"),
    ] {
        assert_eq!(Field::decode(&unhex(hex)), None, "{flaw}");
    }
}

#[test]
fn nesting_ends_at_64_for_the_builder_and_the_decoder() {
    let nested = |depth| (0..depth).fold(Value::Digest(b""), |inner, _| Value::List(vec![inner]));
    assert!(Field::decode(&encode_one(nested(64)).unwrap()).is_some());
    assert_eq!(encode_one(nested(65)).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(Field::decode(&unhex(&format!("0278 {} {}", "0a".repeat(65), "00".repeat(65)))), None);
}

#[test]
fn a_name_given_twice_spoils_the_key_until_a_reset() {
    let mut builder = KeyBuilder::default();
    for name in ["dtype", "shape", "dtype"] {
        builder.add(Some(name.as_bytes()), Scalar::None).unwrap();
    }
    let error = builder.finish().unwrap_err().to_string();
    assert!(error.contains("\"dtype\" is given twice"), "{error}");
    assert_eq!(builder.add(Some(b"other"), Scalar::None).unwrap_err().to_string(), error);
    builder.reset();
    assert!(builder.finish().is_ok());
}

#[test]
fn a_key_with_signatures_is_the_key_of_their_maps_and_shares_its_entry() -> Result<()> {
    let (cache, request, mut rng) = (Cache::new(Options::default()), Request::default(), Rng::with_seed(3));
    let (mut builder, mut seen) = (KeyBuilder::default(), HashMap::new());
    for _ in 0..5000 {
        let (rank, device) = (rng.usize(..3), rng.i32(0..2));
        let mut axes = || (0..rank).map(|_| [1, u32::MAX.into(), 1 << 32, -1][rng.usize(..4)]).collect::<Vec<i64>>();
        let (shape, strides) = (axes(), axes());
        let list = |items: &[i64]| Value::List(items.iter().map(|&item| Value::Integer(item.into())).collect());
        let map = Value::Map(Fields::from([
            (&b"device"[..], Value::String([b"cuda:0", b"cuda:1"][device as usize])),
            (b"dtype", Value::String(b"float32")),
            (b"shape", list(&shape)),
            (b"strides", list(&strides)),
        ]));
        let canonical = encode_one(Value::List(vec![map]))?;

        builder.reset();
        builder.begin_list(Some(b"x"))?;
        let tensor = Tensor { dtype: (2, 32, 1), device: (2, device), shape: &shape, strides: Some(&strides) };
        builder.add_tensor_signature(None, &tensor)?;
        builder.end()?;
        let key = builder.finish()?;
        let given = if rng.bool() { key } else { Key::built(&canonical) };
        assert_eq!(cache.get(given, &request)?.is_some(), seen.insert(canonical.clone(), ()).is_some());
        assert_eq!(*cache.get_or_create(given, &request, || Ok::<_, Error>(canonical.clone()))?, canonical);
        assert_eq!((key.kind(), key.bytes(), key), (KeyKind::BUILT, &canonical[..], Key::built(&canonical)));
    }
    assert_eq!(cache.stats().entries, seen.len() as u64);
    Ok(())
}
