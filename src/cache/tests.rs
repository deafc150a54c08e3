//! A cache on the toy store.

use super::*;
use crate::store::{Payload, StoreOptions};

pub struct Text;

impl ValueType<String> for Text {
    fn is_serializable(&self) -> bool {
        true
    }

    fn serialize(&self, value: &String, out: &mut Vec<u8>) -> Result<()> {
        out.extend(value.bytes());
        Ok(())
    }

    fn deserialize(&self, payload: Payload) -> Result<String> {
        Ok(String::from_utf8_lossy(&payload).into())
    }
}

#[test]
fn a_store_of_one_file_and_one_row_loads_replaces_rejects_and_erases() -> Result<()> {
    let store = Store::open(Some("toy://a".as_ref()), StoreOptions::default())?;
    let [first, second] = [(); 2]
        .map(|()| Cache::with_value_type(Options { compat: "1".into(), max_entries: 0, ..Options::default() }, Text));
    first.attach(&store).and(second.attach(&store))?;
    let (plain, refresh) = (Request::default(), Request { refresh: true, ..Request::default() });
    let stored = || second.get("key", &plain).unwrap().map(|value| value.to_string());

    let old = first.get_or_create("key", &plain, || Ok::<_, Error>("old".into()))?;
    assert_eq!(stored().unwrap(), "old");
    let new = first.put("key", &refresh, "new".into())?;
    first.reject(&old);
    assert_eq!(stored().unwrap(), "new");
    first.reject(&new);
    assert_eq!(stored(), None);
    first.put("key", &plain, "last".into())?;
    assert!(second.erase("key", &plain)? && stored().is_none());
    assert_eq!(first.stats().store_errors + second.stats().store_errors, 0);
    Ok(())
}
