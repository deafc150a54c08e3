//! A folder with sources and a store, and caches of text on it.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kilncache::{
    Acquired, Build, Cache, Error, Options, Payload, Request, Result, Store, StoreOptions, Ticket, ValueType,
};
use tempfile::TempDir;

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

    fn equal(&self, cached: &String, fresh: &String) -> Result<bool> {
        Ok(cached == fresh)
    }
}

pub struct Scene {
    folder: PathBuf,
    _temporary: TempDir,
}

impl Scene {
    pub fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        Self { folder: temporary.path().canonicalize().unwrap(), _temporary: temporary }
    }

    pub fn at(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// In place, and keeping the modification time of a file that is there.
    pub fn write(&self, name: impl AsRef<Path>, text: &str) -> PathBuf {
        let path = self.at(name);
        let time = fs::metadata(&path).and_then(|file| file.modified());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, text)).unwrap();
        time.into_iter().for_each(|time| File::open(&path).and_then(|file| file.set_modified(time)).unwrap());
        path
    }

    pub fn link(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> PathBuf {
        let path = self.at(name);
        _ = fs::remove_file(&path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| symlink(target, &path)).unwrap();
        path
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        fs::rename(self.at(from), self.at(to)).unwrap();
    }

    pub fn store(&self, name: &str, read_only: bool) -> Store {
        let mut options = StoreOptions::default();
        options.read_only = read_only;
        Store::open(Some(self.at(name).as_ref()), options).unwrap()
    }

    /// Like that of a new process: nothing in memory, and the scene's store.
    pub fn cache(&self) -> Cache<String> {
        cache_with(|_| {}, &[self.store("store", false)])
    }
}

pub fn cache_with(choose: impl FnOnce(&mut Options), stores: &[Store]) -> Cache<String> {
    let mut options = Options::default();
    options.compat = "1".into();
    choose(&mut options);
    let cache = Cache::with_value_type(options, Text);
    stores.iter().for_each(|store| cache.attach(store).unwrap());
    cache
}

pub fn request<'a>(choose: impl FnOnce(&mut Request<'a>)) -> Request<'a> {
    let mut request = Request::default();
    choose(&mut request);
    request
}

pub fn under<'a>(roots: &'a [&'a Path]) -> Request<'a> {
    request(|request| request.roots = roots)
}

pub fn plain() -> Request<'static> {
    Request::default()
}

/// `get_or_create`, with a builder that is given its build.
pub fn make(cache: &Cache<String>, key: &str, request: &Request<'_>, build: impl FnOnce(&Build) -> String) -> String {
    cache.get_or_create(key, request, || Ok::<_, Error>(build(&Build::current().unwrap()))).unwrap().to_string()
}

pub fn get(cache: &Cache<String>, key: &str, request: &Request<'_>) -> Option<String> {
    cache.get(key, request).unwrap().map(|value| value.to_string())
}

pub fn ticket(cache: &Cache<String>, key: &str, request: &Request<'_>) -> Ticket<String> {
    match cache.acquire(key, request).unwrap() {
        Acquired::Miss(ticket) => ticket,
        Acquired::Hit(value) => panic!("a hit: {value:?}"),
    }
}

/// Reads the file and then names it, as with a compiler.
pub fn read(build: &Build, path: impl AsRef<Path>) -> String {
    let text = fs::read_to_string(&path).unwrap();
    build.depends_on_file(path);
    text
}

/// The explanation of a lookup that must miss.
pub fn why(cache: &Cache<String>, key: &str, request: &Request<'_>) -> String {
    let heard = Arc::new(Mutex::new(String::new()));
    let said = Arc::clone(&heard);
    cache.set_event_handler(Some(Arc::new(move |event| {
        *said.lock().unwrap() = format!("{}: {}", event.reason, event.detail)
    })));
    assert_eq!(get(cache, key, request), None);
    heard.lock().unwrap().clone()
}

/// Each case has variables of its own.
pub fn set_variable(name: &str, value: Option<&str>) {
    // SAFETY: this program reads its environment only through `std`, which takes a lock.
    unsafe { value.map_or_else(|| std::env::remove_var(name), |value| std::env::set_var(name, value)) }
}

pub fn until(is_so: impl Fn() -> bool) {
    let started = std::time::Instant::now();
    while !is_so() {
        assert!(started.elapsed().as_secs() < 60, "it never happened");
        std::thread::yield_now();
    }
}
