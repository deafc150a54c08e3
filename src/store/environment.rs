//! The stores that `KILN_STORE`, `KILN_REMOTE` and `KILN_MAX_SIZE` name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::handle::Store;
use super::location::split_scheme;
use super::options::StoreOptions;
use crate::error::{Error, Result};
use crate::settings::{clean, parse_size, variable};

fn of_variable<T>(name: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| Error::invalid(format!("{name}: {error}")))
}

/// The first tier, and then those behind it.
pub fn stores_from_environment() -> Result<Vec<Store>> {
    let max_bytes = variable("KILN_MAX_SIZE").map(|typed| match parse_size(&typed.to_string_lossy()) {
        Ok(0) => Err(Error::invalid("a budget of 0 would empty the store: give a size, such as 20G, or unset it")),
        size => size,
    });
    let max_bytes = of_variable("KILN_MAX_SIZE", max_bytes.transpose())?;
    let remote = variable("KILN_REMOTE").unwrap_or_default();
    let open = |location| Store::open(Some(OsStr::from_bytes(location)), StoreOptions::default());
    let behind: Result<Vec<_>> = locations(clean(remote.as_bytes())).into_iter().map(open).collect();
    let behind = of_variable("KILN_REMOTE", behind)?;

    let first = Store::open(None, StoreOptions { max_bytes, ..StoreOptions::default() })?;
    if max_bytes.is_some() && first.backend().is_ok_and(|backend| backend.is_remote()) {
        return Err(Error::invalid("KILN_MAX_SIZE is a directory's budget, and KILN_STORE is a server: unset it"));
    }
    Ok([first].into_iter().chain(behind).collect())
}

/// Commas, semicolons and blanks divide locations only where a URL or an absolute path follows, since a password or a
/// directory's name may hold them too.
fn locations(mut list: &[u8]) -> Vec<&[u8]> {
    let divides = |byte: &u8| byte.is_ascii_whitespace() || b",;".contains(byte);
    let starts_location = |rest: &[u8]| {
        let is_in_login = rest.split(divides).next().is_some_and(|word| word.contains(&b'@'));
        split_scheme(rest).is_some() || (rest.starts_with(b"/") || rest.starts_with(b"~/")) && !is_in_login
    };
    let mut found = Vec::new();
    while let Some(start) = list.iter().position(|byte| !divides(byte)) {
        list = &list[start..];
        let next = (1..list.len()).find(|&at| divides(&list[at - 1]) && starts_location(&list[at..]));
        let location;
        (location, list) = list.split_at(next.unwrap_or(list.len()));
        found.push(&location[..location.iter().rposition(|byte| !divides(byte)).map_or(0, |last| last + 1)]);
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_divides_only_between_locations() {
        for (list, expected) in [
            ("", &[][..]),
            ("redis://a,s3://b/c ; /mnt/jit\n", &["redis://a", "s3://b/c", "/mnt/jit"]),
            ("redis://:pa,ss ,/word@a, ~/my cache,", &["redis://:pa,ss ,/word@a", "~/my cache"]),
        ] {
            let expected: Vec<_> = expected.iter().map(|location| location.as_bytes()).collect();
            assert_eq!(super::locations(list.as_bytes()), expected);
        }
    }
}
