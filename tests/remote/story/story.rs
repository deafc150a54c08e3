//! The program of `test_story.py`, in Rust.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use kilncache::{Build, Cache, Options, Payload, Request, Store, StoreOptions, ValueType};

struct Text;

impl ValueType<String> for Text {
    fn is_serializable(&self) -> bool {
        true
    }

    fn serialize(&self, value: &String, out: &mut Vec<u8>) -> kilncache::Result<()> {
        out.extend_from_slice(value.as_bytes());
        Ok(())
    }

    fn deserialize(&self, payload: Payload) -> kilncache::Result<String> {
        Ok(String::from_utf8_lossy(&payload).into())
    }
}

fn compile(checkout: &Path, command: &str) -> Result<String, Box<dyn Error>> {
    let build = Build::current().ok_or("no build is running")?;
    build.depends_on_absence(checkout.join("tuned/tile.h"));
    build.depends_on_program("cc");
    build.depends_on_variable("CPATH");
    if !Command::new("sh").args(["-c", command]).status()?.success() {
        return Err("the compiler failed".into());
    }
    build.depends_on_depfile("kernel.d", None);
    Ok(std::fs::read_to_string("kernel.i")?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, store, checkout, command] = &arguments[..] else {
        return Err("usage: story STORE CHECKOUT COMMAND".into());
    };
    let mut options = Options::default();
    (options.name, options.compat) = ("story".into(), "1".into());
    let cache = Cache::with_value_type(options, Text);
    cache.attach(&Store::open(Some(store.as_ref()), StoreOptions::default())?)?;
    cache.set_event_handler(Some(Arc::new(|miss| println!("missed: {}", miss.detail))));

    println!("ready");
    let (mut request, roots) = (Request::default(), [Path::new(checkout)]);
    request.roots = &roots;
    print!("{}", *cache.get_or_create("kernel", &request, || compile(roots[0], command))?);
    Ok(())
}
