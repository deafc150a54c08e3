//! The commands that only look.

use std::ffi::OsStr;
use std::io::Write;

use kilncache::format::{self, Header, Holds};
use kilncache::internal::{Admin, Check, Listed, Manifest, Verdict, differences, records};
use kilncache::{Error, ErrorKind, Field, Key, KeyKind, Result};
use serde_json::{Value as Json, json};

use crate::args::{Filter, Order};
use crate::catalog::{self, Entry, ShortId};
use crate::dependencies;
use crate::output::{self, Report, escaped};
use crate::work::Work;

pub fn doctor(location: Option<&OsStr>) -> Result<Report> {
    let (store, checks) = Check::all(location)?;
    let word = |check: &Check| match check.verdict {
        Verdict::Good => "ok",
        Verdict::Limited => "note",
        Verdict::Failed => "FAILED",
    };
    let is_sound = checks.iter().all(|check| check.verdict != Verdict::Failed);
    let lines: String =
        checks.iter().map(|check| format!("{:8}{:13}{}\n", word(check), check.name, escaped(&check.words))).collect();
    let checks = checks
        .iter()
        .map(|check| json!({"check": check.name, "result": word(check).to_lowercase(), "detail": check.words}));
    Ok(Report::new(
        format!("{lines}{} {}\n", escaped(&store), if is_sound { "is sound" } else { "does not work as it should" }),
        json!({"store": store, "sound": is_sound, "checks": checks.collect::<Json>()}),
        !is_sound,
    ))
}

pub fn ls(store: &Admin, filter: &Filter, order: &Order, work: &Work) -> Result<Report> {
    let mut entries = catalog::select(store, filter, catalog::ordered_by(order), work)?;
    let write = move |as_json, out: &mut dyn Write| {
        if as_json {
            catalog::write_json(&mut entries, "", out).and_then(|()| writeln!(out))
        } else {
            catalog::write_table(&mut entries, out)
        }
    };
    Ok(Report { write: Box::new(write), is_finding: false })
}

/// An entry's listing and its start.
fn fetch(store: &Admin, id: &ShortId) -> Result<(Listed, Vec<u8>)> {
    let entry = id.find(store)?;
    Ok((entry, store.header(entry.id)?.ok_or_else(|| catalog::just_removed(entry.id))?))
}

fn header((entry, start): &(Listed, Vec<u8>)) -> Result<Header<'_>> {
    format::parse_header(start)
        .map_err(|flaw| Error::new(ErrorKind::Io, format!("entry {} is {}", entry.id, catalog::describe(flaw))))
}

/// A line for each field or record.
fn key_lines(key: Key<'_>) -> Vec<String> {
    match key.fields() {
        Some(Field::Map(fields)) => {
            fields.into_iter().map(|(name, value)| format!("{}: {value}", kilncache::internal::Escaped(name))).collect()
        }
        _ if key.kind() == KeyKind::RECORDS => {
            records(key.bytes()).enumerate().map(|(at, record)| format!("record {at}: {record}")).collect()
        }
        _ => vec![key.to_string()],
    }
}

pub fn show(store: &Admin, id: &ShortId) -> Result<Report> {
    let fetched = fetch(store, id)?;
    let (header, entry) = (header(&fetched)?, Entry::new(fetched.0, &fetched.1));
    let created = humantime::format_rfc3339_seconds(catalog::created(&header)).to_string();
    let listed = dependencies::read(store, entry.id, &fetched.1)?;
    let mut json = entry.to_json();
    (json["key"], json["created"], json["producer"]) =
        (header.key.to_string().into(), created.as_str().into(), header.producer.into());
    let mut facts = vec![
        ("id", vec![entry.id.to_string()]),
        ("name", vec![escaped(header.name)]),
        ("compat", vec![escaped(header.compat)]),
        ("size", vec![output::size(entry.size)]),
        ("build time", Vec::from_iter(entry.is_value().then(|| output::time(entry.build_time)))),
        ("created", vec![created]),
        ("age", vec![output::time(entry.age)]),
        ("producer", vec![escaped(header.producer)]),
        ("manifest", Vec::from_iter(entry.manifest())),
        ("key", key_lines(header.key)),
    ];
    if format::holds(&fetched.1) == Holds::Manifest {
        let (entries, common) = dependencies::manifest_lines(entry.id, &listed);
        facts.extend([("lists", entries), ("all need", common)]);
        let to_json = |(version, needs): (u64, Vec<_>)| json!({"id": entry.id.of_variant(version).to_string(), "dependencies": dependencies::to_json(&needs)});
        json["entries"] = listed.variants().map(to_json).collect();
    } else {
        let needs = dependencies::of_value(&listed);
        facts.push(("depends on", needs.iter().copied().map(dependencies::line).collect()));
        json["dependencies"] = dependencies::to_json(&needs);
    }
    let lines = facts.iter().flat_map(|(label, lines)| {
        lines.iter().enumerate().map(move |(at, line)| format!("{:12}{line}\n", if at == 0 { label } else { "" }))
    });
    Ok(Report::new(lines.collect(), json, false))
}

pub fn diff(store: &Admin, [first, second]: [ShortId; 2]) -> Result<Report> {
    let fetched = [fetch(store, &first)?, fetch(store, &second)?];
    let (a, b) = (header(&fetched[0])?, header(&fetched[1])?);
    let quoted = |text: &str| Some(Field::String(text.as_bytes()).to_string());
    let mut found =
        vec![("name".into(), quoted(a.name), quoted(b.name)), ("compat".into(), quoted(a.compat), quoted(b.compat))];
    if let (Some(before), Some(after)) = (a.key.fields(), b.key.fields()) {
        let show = |field: Option<&Field<'_>>| field.map(Field::to_string);
        found.extend(differences(&before, &after).into_iter().map(|at| (at.path, show(at.before), show(at.after))));
    } else if [a.key.kind(), b.key.kind()] == [KeyKind::RECORDS; 2] {
        let at = records(a.key.bytes()).zip(records(b.key.bytes())).take_while(|(a, b)| a == b).count();
        let record = |key: Key<'_>| records(key.bytes()).nth(at).map(|record| record.to_string());
        found.push((format!("record {at}"), record(a.key), record(b.key)));
    } else {
        found.push(("key".into(), Some(a.key.to_string()), Some(b.key.to_string())));
    }
    let read = |(entry, start): &(Listed, Vec<u8>)| match format::holds(start) {
        Holds::Manifest => Ok(Manifest::default()),
        _ => dependencies::read(store, entry.id, start),
    };
    found.extend(dependencies::side_by_side([&read(&fetched[0])?, &read(&fetched[1])?]));
    found.retain(|(_, before, after)| before != after);
    let side = |value: &Option<String>| value.clone().unwrap_or("(absent)".into());
    Ok(Report::new(
        found.iter().map(|(path, before, after)| format!("{path}: {} -> {}\n", side(before), side(after))).collect(),
        found.iter().map(|(path, before, after)| json!({"field": path, "first": before, "second": after})).collect(),
        a.key != b.key || !found.is_empty(),
    ))
}
