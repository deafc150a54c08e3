//! A compiler's dependency file, as `-MD` writes it: rules in the syntax of Make.

use std::collections::BTreeSet;

use super::dependency::MOST_DEPENDENCIES;

/// The prerequisites of all rules. Otherwise what is wrong, to follow the file's name.
pub fn parse(mut text: &[u8]) -> Result<BTreeSet<Vec<u8>>, String> {
    let (mut prerequisites, mut word) = (BTreeSet::new(), Vec::new());
    let (mut has_rule, mut has_target, mut is_past_colon) = (false, false, false);
    loop {
        // Backslashes are doubled only before a blank, and an odd one left over makes that blank part of the name.
        let backslashes = text.iter().take_while(|&&byte| byte == b'\\').count();
        let (in_name, taken, ends_word) = match (backslashes, &text[backslashes..]) {
            (1.., [b' ' | b'\t', ..]) if backslashes % 2 == 1 => {
                (&text[backslashes / 2 + 1..=backslashes], backslashes + 1, false)
            }
            (1.., [b' ' | b'\t', ..]) => (&text[..backslashes / 2], backslashes, false),
            (1.., [b'#' | b':', ..]) => (&text[1..=backslashes], backslashes + 1, false),
            (1.., [b'\n', ..]) => (&text[1..backslashes], backslashes + 1, true),
            (1.., [b'\r', b'\n', ..]) => (&text[1..backslashes], backslashes + 2, true),
            (1.., _) => (&text[..backslashes], backslashes, false),
            (0, [b'$', b'$', ..]) => (&text[..1], 2, false),
            (0, [] | [b' ' | b'\t' | b'\r' | b'\n', ..]) => (&text[..0], 1, true),
            (0, [b':'] | [b':', b' ' | b'\t' | b'\r' | b'\n' | b'\\', ..]) if !is_past_colon => (&text[..0], 1, true),
            (0, _) => (&text[..1], 1, false),
        };
        word.extend_from_slice(in_name);
        if ends_word && !word.is_empty() {
            has_target = true;
            prerequisites.extend(Some(std::mem::take(&mut word)).filter(|_| is_past_colon));
        }
        match text.first() {
            _ if prerequisites.len() > MOST_DEPENDENCIES => {
                return Err(format!("lists over {MOST_DEPENDENCIES} files"));
            }
            Some(b':') if ends_word => (has_rule, is_past_colon) = (true, true),
            Some(b'\n') | None if has_target && !is_past_colon => break,
            Some(b'\n') => (has_target, is_past_colon) = (false, false),
            None if has_rule => return Ok(prerequisites),
            None => break,
            _ => {}
        }
        text = &text[taken..];
    }
    Err("is not a dependency file".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    fn names(text: &[u8]) -> Option<Vec<String>> {
        parse(text).ok().map(|names| names.iter().map(|name| String::from_utf8_lossy(name).into()).collect())
    }

    #[test]
    fn rules_of_gcc_clang_and_nvcc_give_their_prerequisites() {
        assert_eq!(names(b"a.o: a.c \\\n inc/a.h\ninc/a.h:\n").unwrap(), ["a.c", "inc/a.h"]);
        assert_eq!(names(b"a.o a.d : a.cu \\\r\n    b.h\\\r\n\r\nb.o: c:d.h").unwrap(), ["a.cu", "b.h", "c:d.h"]);
        assert_eq!(names(b"a.o:").unwrap(), [""; 0]);
        assert_eq!(names("\u{feff}a.o: a.c b:\r\nb::\r\n".as_bytes()).unwrap(), ["a.c", "b:"]);
    }

    #[test]
    fn escapes_are_undone() {
        let text = br"my\ a.o: my\ a.h \#b.h $$c.h d\e.h f\\\ g.h h\\ i\:j.h";
        assert_eq!(names(text).unwrap(), ["#b.h", "$c.h", r"d\e.h", r"f\ g.h", r"h\", "i:j.h", "my a.h"]);
        assert_eq!(parse(b"a.o: \xff.h").unwrap(), [b"\xff.h".to_vec()].into());
    }

    #[test]
    fn more_files_than_a_build_may_name_are_refused() {
        let names: Vec<_> = (0..=super::MOST_DEPENDENCIES).map(|number| number.to_string()).collect();
        assert_eq!(parse(format!("a.o: {}", names.join(" ")).as_bytes()).unwrap_err(), "lists over 100000 files");
    }

    #[test]
    fn what_is_no_rule_is_refused() {
        for text in ["", "\n", "a.c a.h", "a.o: a.c\nname with a line end.h\n"] {
            assert_eq!(names(text.as_bytes()), None, "{text:?}");
        }
    }
}
