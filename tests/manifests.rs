//! A manifest is only an index: one that is damaged, forged or half-pruned costs a build, and that build repairs it.

#[allow(dead_code)]
#[path = "dependencies/scene.rs"]
mod scene;

use std::collections::BTreeMap;
use std::sync::{Arc, Barrier, Mutex};
use std::{fs, io, thread};

use kilncache::format::{self, Holds};
use kilncache::internal::{Contents, Id, MOST_VARIANTS, Manifest};
use kilncache::{Acquired, Cache, HostStore, Load, Options, Request, Result, Stats, Store, StoreOptions, Verdict};
use scene::Text;

const KEY: &str = "kernel";

type Interruption = Box<dyn FnOnce() + Send>;

/// A store without claims, whose entries a test can reach.
#[derive(Clone, Default)]
struct Shelf {
    entries: Arc<Mutex<BTreeMap<Id, Vec<u8>>>>,
    reads: Arc<Mutex<Vec<Id>>>,
    /// Writers of a manifest meet here, after each has read the old one.
    meeting: Option<Arc<Barrier>>,
    /// Runs once, just before the write that has this number.
    interruption: Arc<Mutex<Option<(usize, Interruption)>>>,
    secret: Option<&'static str>,
    compresses: bool,
}

impl HostStore for Shelf {
    fn get(&self, name: &str, _: &dyn Fn() -> bool) -> io::Result<Option<Vec<u8>>> {
        let id = Id::parse(name).unwrap();
        self.reads.lock().unwrap().push(id);
        Ok(self.entries.lock().unwrap().get(&id).cloned())
    }

    fn put(&self, name: &str, entry: &[u8], _: bool, _: &dyn Fn() -> bool) -> io::Result<bool> {
        self.meeting.iter().filter(|_| format::holds(entry) == Holds::Manifest).for_each(|others| _ = others.wait());
        let due = self.interruption.lock().unwrap().take_if(|(left, _)| {
            *left -= 1;
            *left == 0
        });
        due.into_iter().for_each(|(_, interrupt)| interrupt());
        self.write(Id::parse(name).unwrap(), entry.into());
        Ok(true)
    }

    fn remove(&self, name: &str, _: &dyn Fn() -> bool) -> io::Result<bool> {
        Ok(self.entries.lock().unwrap().remove(&Id::parse(name).unwrap()).is_some())
    }
}

fn new_cache(store: &Store) -> Cache<String> {
    // Each damaged entry would print a warning.
    kilncache::log::set_handler(Some(Arc::new(|_, _| {})));
    let mut options = Options::default();
    (options.name, options.compat) = ("kernels".into(), "1".into());
    let cache = Cache::with_value_type(options, Text);
    cache.attach(store).unwrap();
    cache
}

/// Looks a key up as a new process would, on a device for which only its own guard holds.
fn look_up(store: &Store, key: &str, device: usize) -> Stats {
    let (cache, guard, right) = (new_cache(store), format!("device {device}"), format!("{key} for {device}"));
    let (holds, mut request) = (|given: &[u8]| given == guard.as_bytes(), Request::default());
    request.guard = Some(&holds);
    let value = match cache.acquire(key, &request).unwrap() {
        Acquired::Hit(value) => value,
        Acquired::Miss(ticket) => {
            ticket.depends_on_guard(&guard);
            ticket.publish(right.clone())
        }
    };
    assert_eq!(*value, right);
    cache.stats()
}

fn id_of(key: &str) -> Id {
    Id::of_key(&header(key))
}

fn header(key: &str) -> format::Header<'_> {
    format::Header { name: "kernels", compat: "1", producer: "", key: key.into(), build_ns: 0, created_ns: 1 }
}

fn encoded(manifest: &Manifest) -> Vec<u8> {
    let mut payload = Vec::new();
    manifest.encode(&mut payload);
    payload
}

impl Shelf {
    fn with_variants(self, count: usize) -> Self {
        (0..count).for_each(|device| assert!(!self.hits(device)));
        self
    }

    fn open(&self) -> Store {
        let mut options = StoreOptions::default();
        (options.secret, options.compress) = (self.secret.map(Into::into), Some(self.compresses));
        Store::from_host("shelf", self.clone(), options).unwrap()
    }

    fn hits(&self, device: usize) -> bool {
        look_up(&self.open(), KEY, device).store_hits == 1
    }

    fn read(&self, id: Id) -> Vec<u8> {
        self.entries.lock().unwrap()[&id].clone()
    }

    fn write(&self, id: Id, entry: Vec<u8>) {
        self.entries.lock().unwrap().insert(id, entry);
    }

    fn take(&self, id: Id) -> Vec<u8> {
        self.entries.lock().unwrap().remove(&id).unwrap()
    }

    fn manifest(&self, key: &str) -> Manifest {
        match Contents::of(self.read(id_of(key))).unwrap() {
            Ok(Contents::Manifest(manifest)) => manifest,
            _ => panic!("{key} has no manifest"),
        }
    }

    /// The names that the manifest lists, newest first.
    fn listed(&self) -> Vec<Id> {
        self.manifest(KEY).versions().map(|version| id_of(KEY).of_variant(version)).collect()
    }

    /// Puts any payload in the manifest's place, under a right checksum.
    fn forge(&self, payload: &[u8]) {
        let mut entry = format::begin(&header(KEY)).unwrap();
        format::set_holds(&mut entry, Holds::Manifest);
        entry.extend_from_slice(payload);
        format::seal(&mut entry, None);
        self.write(id_of(KEY), entry);
    }

    #[track_caller]
    fn assert_one_miss_repairs(&self, device: usize, rejections: u64) {
        let stats = look_up(&self.open(), KEY, device);
        assert_eq!((stats.misses, stats.builds, stats.store_rejections, stats.store_errors), (1, 1, rejections, 0));
        let stats = look_up(&self.open(), KEY, device);
        assert_eq!((stats.store_hits, stats.store_rejections), (1, 0));
    }
}

#[test]
fn a_manifest_that_is_cut_short_or_has_a_flipped_bit_is_a_counted_miss_and_is_repaired() {
    let shelf = Shelf::default().with_variants(2);
    let sound = shelf.read(id_of(KEY));
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [flipped, sound[..at].to_vec()] {
            shelf.write(id_of(KEY), damaged);
            shelf.assert_one_miss_repairs(0, 1);
        }
    }
}

#[test]
fn a_malformed_manifest_under_a_right_checksum_is_a_counted_miss_and_is_repaired() {
    let shelf = Shelf::default().with_variants(1);
    let sound = encoded(&shelf.manifest(KEY));
    let cut = (0..sound.len()).map(|size| sound[..size].to_vec());
    // The count of dependencies, a kind, a name's size, the count of entries, one entry's count, and a position.
    let huge = [0, 4, 12, sound.len() - 20, sound.len() - 8, sound.len() - 4]
        .into_iter()
        .flat_map(|at| [65, i32::MAX as u32, u32::MAX].map(|number| (at, number)))
        .map(|(at, number)| [&sound[..at], &number.to_le_bytes(), &sound[at + 4..]].concat());
    let too_many = [&[0; 4][..], &65u32.to_le_bytes(), &[0; 65 * 12]].concat();
    for payload in cut.chain(huge).chain([too_many, [&sound[..], b"\0"].concat()]) {
        shelf.forge(&payload);
        shelf.assert_one_miss_repairs(0, 1);
    }
}

#[test]
fn malformed_dependencies_under_a_right_checksum_are_a_counted_miss_and_are_repaired() {
    let shelf = Shelf::default().with_variants(1);
    let name = shelf.listed()[0];
    let mut entry = shelf.read(name);
    let start = format::payload_start(&entry) as usize;
    entry[start..start + 4].fill(0xff);
    format::seal(&mut entry, None);
    shelf.write(name, entry);
    shelf.assert_one_miss_repairs(0, 1);
    assert_eq!(shelf.entries.lock().unwrap().len(), 2);
}

#[test]
fn the_manifest_and_the_entries_of_another_key_give_no_value() {
    for takes_the_manifest_whole in [true, false] {
        let shelf = Shelf::default();
        look_up(&shelf.open(), "other", 0);
        let (theirs, manifest) = (id_of("other"), shelf.manifest("other"));
        for version in manifest.versions() {
            shelf.write(id_of(KEY).of_variant(version), shelf.read(theirs.of_variant(version)));
        }
        match takes_the_manifest_whole {
            true => shelf.write(id_of(KEY), shelf.read(theirs)),
            false => shelf.forge(&encoded(&manifest)),
        }
        shelf.assert_one_miss_repairs(0, 1);
        assert_eq!((shelf.listed().len(), look_up(&shelf.open(), "other", 0).store_hits), (1, 1));
    }
}

#[test]
fn a_manifest_that_lists_a_manifest_gives_no_value() {
    let shelf = Shelf::default();
    let version = header(KEY).created_ns;
    shelf.forge(&encoded(&Manifest::of_one(version, &[])));
    shelf.write(id_of(KEY).of_variant(version), shelf.read(id_of(KEY)));
    shelf.assert_one_miss_repairs(0, 1);
}

#[test]
fn a_manifest_that_lies_about_dependencies_gives_no_wrong_value() {
    let swapped = |manifest: &Manifest| {
        let needs: Vec<_> = manifest.variants().map(|(_, needs)| needs).collect();
        encoded(&Manifest::new(manifest.versions().zip(needs.into_iter().rev())))
    };
    let shelf = Shelf::default().with_variants(2);
    shelf.forge(&swapped(&shelf.manifest(KEY)));
    (0..2).for_each(|device| shelf.assert_one_miss_repairs(device, 0));
    assert_eq!(shelf.listed().len(), 2);

    shelf.forge(&encoded(&Manifest::new(shelf.manifest(KEY).versions().map(|version| (version, Vec::new())))));
    assert!(shelf.hits(0) && shelf.hits(1));
    shelf.assert_one_miss_repairs(2, 0);
}

#[test]
fn versions_that_never_existed_are_struck_from_the_manifest() {
    let shelf = Shelf::default();
    shelf.forge(&encoded(&Manifest::new((0..MOST_VARIANTS as u64).map(|version| (version, Vec::new())))));
    shelf.assert_one_miss_repairs(0, 0);
    assert_eq!(shelf.listed().len(), 1);
}

#[test]
fn a_manifest_without_the_right_signature_is_a_counted_miss_and_none_of_it_is_signed() {
    for forger in [None, Some("another")] {
        let shelf = Shelf { secret: Some("right"), ..Shelf::default() }.with_variants(1);
        assert!(!Shelf { secret: forger, ..shelf.clone() }.hits(1));
        shelf.assert_one_miss_repairs(0, 1);
        assert_eq!(shelf.listed().len(), 1);
    }
}

#[test]
fn a_signed_manifest_does_not_vouch_for_an_unsigned_entry() {
    let shelf = Shelf { secret: Some("right"), ..Shelf::default() }.with_variants(2);
    let name = shelf.listed()[0];
    let mut forged = [&shelf.read(name)[..], b" and more"].concat();
    format::seal(&mut forged, None);
    shelf.write(name, forged);
    shelf.assert_one_miss_repairs(1, 1);
    assert!(shelf.hits(0) && !shelf.listed().contains(&name));
}

#[test]
fn a_lost_manifest_costs_one_build_of_each_variant() {
    let shelf = Shelf::default().with_variants(2);
    shelf.take(id_of(KEY));
    (0..2).for_each(|device| shelf.assert_one_miss_repairs(device, 0));
}

#[test]
fn a_lost_variant_costs_its_own_build_and_leaves_the_manifest() {
    let shelf = Shelf::default().with_variants(3);
    let lost = shelf.listed()[1];
    shelf.take(lost);
    shelf.assert_one_miss_repairs(1, 0);
    assert!(shelf.hits(0) && shelf.hits(2));
    assert!(shelf.listed().len() == 3 && !shelf.listed().contains(&lost));
}

#[test]
fn two_writers_that_race_cost_one_rebuild() {
    let shelf = Shelf::default().with_variants(1);
    let racing = &Shelf { meeting: Some(Arc::new(Barrier::new(2))), ..shelf.clone() };
    thread::scope(|scope| [1, 2].into_iter().for_each(|device| _ = scope.spawn(move || racing.hits(device))));
    let misses = || (0..3).filter(|&device| !shelf.hits(device)).collect::<Vec<_>>();
    assert!(matches!(misses()[..], [1 | 2]));
    assert_eq!(misses(), [0; 0]);
}

#[test]
fn a_full_manifest_drops_and_removes_its_oldest_entry() {
    let shelf = Shelf::default().with_variants(MOST_VARIANTS + 1);
    assert_eq!((shelf.listed().len(), shelf.entries.lock().unwrap().len()), (MOST_VARIANTS, MOST_VARIANTS + 1));
    assert!((1..=MOST_VARIANTS).all(|device| shelf.hits(device)));
    assert!(!shelf.hits(0));
}

#[test]
fn a_lookup_reads_the_manifest_and_only_the_entry_that_fits() {
    let shelf = Shelf::default().with_variants(8);
    for (device, name) in shelf.listed().into_iter().rev().enumerate() {
        shelf.reads.lock().unwrap().clear();
        assert!(shelf.hits(device));
        assert_eq!(*shelf.reads.lock().unwrap(), [id_of(KEY), name]);
    }
}

#[test]
fn an_entry_of_format_2_survives_its_first_sibling() {
    let (shelf, old) = (Shelf { compresses: true, ..Shelf::default() }, "old".repeat(1000));
    new_cache(&shelf.open()).put(KEY, &Request::default(), old.clone()).unwrap();
    assert_eq!(shelf.read(id_of(KEY))[8], 2);
    let builds_for = |wanted: &str| {
        let load = Load::new(|value: &String| if value == wanted { Verdict::Use } else { Verdict::NotMine });
        let (cache, mut request) = (new_cache(&shelf.open()), Request::default());
        request.load = Some(&load);
        assert_eq!(*cache.get_or_create(KEY, &request, || Result::<_>::Ok(wanted.to_owned())).unwrap(), wanted);
        cache.stats().builds
    };
    assert_eq!(["new", &old, "new"].map(builds_for), [1, 0, 0]);
    assert_eq!(shelf.read(shelf.listed()[1])[8], 2);
}

#[test]
fn a_hit_keeps_a_variant_and_its_manifest_within_a_directorys_budget() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), StoreOptions::default());
    options.max_entries = Some(5);
    let store = Store::open(Some(folder.path().as_os_str()), options).unwrap();
    (0..4).for_each(|device| _ = look_up(&store, KEY, device));
    let files = || {
        let shards = fs::read_dir(&folder).unwrap().filter_map(|shard| fs::read_dir(shard.unwrap().path()).ok());
        shards.flatten().map(|file| file.unwrap().path()).collect::<Vec<_>>()
    };
    files().iter().for_each(|path| fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap());
    assert_eq!(look_up(&store, KEY, 0).store_hits, 1);
    for newer in ["a", "b", "c"] {
        new_cache(&store).put(newer, &Request::default(), newer.into()).unwrap();
    }
    assert_eq!((files().len(), look_up(&store, KEY, 0).store_hits), (5, 1));
}

#[cfg(feature = "cli")]
#[test]
fn the_command_finds_and_repairs_a_forged_manifest() {
    let shelf = Shelf::default().with_variants(1);
    let lying = encoded(&Manifest::new(shelf.manifest(KEY).versions().map(|version| (version, Vec::new()))));
    for (payload, flaw) in [(&lying[..], "gives it other dependencies"), (&lying[1..], "its manifest is malformed")] {
        shelf.forge(payload);
        let folder = tempfile::tempdir().unwrap();
        for (id, entry) in shelf.entries.lock().unwrap().iter() {
            let path = folder.path().join(id.path());
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, entry)).unwrap();
        }
        let verify = |options: &[&str]| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kilncache"));
            let done =
                command.arg("verify").arg(folder.path()).args(options).env_remove("KILN_SECRET").output().unwrap();
            (done.status.code().unwrap(), String::from_utf8_lossy(&done.stdout).contains(flaw))
        };
        assert_eq!([&[][..], &["--repair"], &[]].map(verify), [(1, true), (0, true), (0, false)]);
        assert!(!folder.path().join(id_of(KEY).path()).exists());
    }
}

#[test]
fn a_plain_entry_that_is_erased_or_refreshed_while_a_variant_joins_it_never_comes_back() {
    // The writes are of the variant, the plain entry's copy and the manifest.
    for (write, refreshes) in (1..=3).flat_map(|write| [(write, false), (write, true)]) {
        let (shelf, plain) = (Shelf::default(), Request::default());
        let peer = new_cache(&shelf.open());
        peer.put(KEY, &plain, "stale".into()).unwrap();
        let remove = move || {
            let mut request = Request::default();
            request.refresh = refreshes;
            if refreshes { peer.put(KEY, &request, "new".into()).is_ok() } else { peer.erase(KEY, &request).unwrap() }
        };
        *shelf.interruption.lock().unwrap() = Some((write, Box::new(move || assert!(remove()))));

        let (decline, mut request) = (Load::new(|_: &String| Verdict::NotMine), Request::default());
        request.load = Some(&decline);
        new_cache(&shelf.open()).get_or_create(KEY, &request, || Ok::<_, kilncache::Error>("mine".into())).unwrap();
        assert!(shelf.interruption.lock().unwrap().is_none());

        let only_stale = Load::new(|value: &String| if value == "stale" { Verdict::Use } else { Verdict::NotMine });
        request.load = Some(&only_stale);
        assert!(new_cache(&shelf.open()).get(KEY, &request).unwrap().is_none(), "{write} {refreshes}");
    }
}
