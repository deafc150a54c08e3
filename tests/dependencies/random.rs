//! Files, links and variables change at random, also during builds, and no lookup gets what a fresh build would not give.
//!
//! A value is the list of all that its build saw. So an equal value means equal inputs, and then the lookup must hit.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use kilncache::{Build, Cache};

use crate::scene::*;

const SEEDS: u64 = 8;
const LOOKUPS: usize = 200;
const KEYS: usize = 4;
const CHECKOUTS: [&str; 2] = ["a", "b"];
/// Of a manifest.
const MOST_VARIANTS: usize = 64;

/// Something that is absent, or holds one of two texts of the same size.
#[derive(Clone)]
enum Input {
    File(PathBuf),
    Link(PathBuf),
    Variable(String),
}

type State = Option<&'static str>;

#[derive(Clone, Copy)]
enum Step {
    /// The first that exists of `first/NAME` and `include/NAME`.
    Search(&'static str),
    Linked,
    OutsideTheRoot,
    Listing,
    Variable,
    Nested(usize),
}

/// What a builder still has to tell its build.
type Report = Box<dyn FnOnce(&Build)>;

struct World {
    seed: u64,
    random: RefCell<fastrand::Rng>,
    caches: Vec<Cache<String>>,
    /// By key.
    programs: Vec<Vec<Step>>,
    inputs: Vec<(Input, Cell<State>)>,
    /// Each change that may still be undone: of which input, and from what.
    undo: RefCell<Vec<(usize, State)>>,
    changes: Cell<usize>,
    /// By key: the number of its builds, and its values in the shared store with that number when each was built.
    stored: RefCell<Vec<(usize, HashMap<String, usize>)>>,
    /// Hits that were due, and builds that saw a change.
    covered: Cell<(usize, usize)>,
    scene: Scene,
}

/// This cache only reads the shared store.
const READER: usize = 0;

impl World {
    fn new(seed: u64) -> Self {
        let (scene, mut random) = (Scene::new(), fastrand::Rng::with_seed(seed));
        let mut inputs =
            vec![(Input::Variable(format!("KILN_TEST_{seed}")), None), (Input::File(scene.at("system.h")), Some("0"))];
        for root in CHECKOUTS.map(|name| scene.at(name)) {
            _ = ["0", "1"].map(|version| scene.write(root.join(version).join("x.h"), version));
            fs::create_dir(root.join("first")).unwrap();
            inputs.extend(["first/x.h", "first/y.h"].map(|name| (Input::File(root.join(name)), None)));
            inputs.extend(["include/x.h", "include/y.h"].map(|name| (Input::File(root.join(name)), Some("0"))));
            inputs.push((Input::Link(root.join("current")), Some("0")));
        }
        let steps = [
            Step::Search("x.h"),
            Step::Search("y.h"),
            Step::Linked,
            Step::OutsideTheRoot,
            Step::Listing,
            Step::Variable,
        ];
        let program = |key| {
            let mut program: Vec<_> = (0..2).map(|_| random.choice(steps).unwrap()).collect();
            program.extend(random.choice(0..key).map(Step::Nested));
            random.shuffle(&mut program);
            program
        };
        let programs = (0..KEYS).map(program).collect();
        fs::create_dir(scene.at("store")).unwrap();
        let shared = || scene.store("store", false);
        let caches = vec![
            cache_with(|_| {}, &[scene.store("store", true)]),
            scene.cache(),
            cache_with(|options| options.max_entries = 0, &[shared()]),
            cache_with(|options| options.write_behind_bytes = 1 << 20, &[scene.store("near", false), shared()]),
        ];
        let inputs = inputs.into_iter().map(|(input, state)| (input, state.into())).collect();
        let (stored, (undo, changes, covered)) = (vec![Default::default(); KEYS].into(), Default::default());
        let world =
            Self { seed, random: random.into(), caches, programs, inputs, undo, changes, stored, covered, scene };
        (0..world.inputs.len()).for_each(|at| _ = world.set(at, world.inputs[at].1.get()));
        world
    }

    fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    /// Returns the state before.
    fn set(&self, at: usize, state: State) -> State {
        match (&self.inputs[at].0, state) {
            (Input::Variable(name), _) => set_variable(name, state),
            (Input::File(path) | Input::Link(path), None) => _ = fs::remove_file(path),
            (Input::Link(path), Some(target)) => _ = self.scene.link(path, target),
            (Input::File(path), Some(text)) if path.exists() && self.below(2) == 0 => {
                self.scene.rename(self.scene.write("new", text), path)
            }
            (Input::File(path), Some(text)) => _ = self.scene.write(path, text),
        }
        self.changes.set(self.changes.get() + 1);
        self.inputs[at].1.replace(state)
    }

    fn change(&self) {
        let last = self.undo.borrow_mut().pop_if(|_| self.below(2) == 0);
        if let Some((at, state)) = last {
            self.set(at, state);
        } else {
            let at = self.below(self.inputs.len());
            let before = self.set(at, [None, Some("0"), Some("1")][self.below(3)]);
            self.undo.borrow_mut().push((at, before));
        }
    }

    /// Without a `build`, this is the fresh build that the cache is held to: it uses no cache, and nothing changes.
    fn run(&self, key: usize, root: &Path, build: Option<&Build>) -> String {
        let is_stormy = build.is_some() && self.below(3) == 0;
        let disturb = || (0..if is_stormy { self.below(3) } else { 0 }).for_each(|_| self.change());
        let (mut seen, mut reports) = (Vec::new(), Vec::<Report>::new());
        for &step in &self.programs[key] {
            disturb();
            let mut read = |path: PathBuf| {
                let text = fs::read_to_string(&path).ok();
                let name = if text.is_some() { Build::depends_on_file } else { Build::depends_on_absence };
                reports.push(Box::new(move |build| name(build, path)));
                text
            };
            seen.push(match step {
                Step::Search(name) => {
                    let find = |folder| Some((folder, read(root.join(folder).join(name))?));
                    format!("{:?}", ["first", "include"].into_iter().find_map(find))
                }
                Step::Linked => format!("{:?}", read(root.join("current/x.h"))),
                Step::OutsideTheRoot => format!("{:?}", read(self.scene.at("system.h"))),
                Step::Listing => {
                    let folder = root.join("first");
                    let mut names: Vec<_> = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name()).collect();
                    names.sort();
                    reports.push(Box::new(|build| build.depends_on_listing(folder)));
                    format!("{names:?}")
                }
                Step::Variable => {
                    let name = format!("KILN_TEST_{}", self.seed);
                    build.inspect(|build| build.depends_on_variable(&name));
                    format!("{:?}", std::env::var(name).ok())
                }
                Step::Nested(inner) if build.is_some() => self.look_up(inner, root),
                Step::Nested(inner) => self.run(inner, root, None),
            });
            // The rest is named at the end, as from a compiler's dependency file.
            if let Some(build) = build.filter(|_| self.below(3) == 0) {
                reports.drain(..).for_each(|report| report(build));
            }
        }
        disturb();
        build.inspect(|build| reports.into_iter().for_each(|report| report(build)));
        disturb();
        format!("({})", seen.join(" "))
    }

    fn look_up(&self, key: usize, root: &Path) -> String {
        let (which, roots, refresh) = (self.below(self.caches.len()), [root], self.below(50) == 0);
        let (cache, fresh, changes, mut was_built) =
            (&self.caches[which], self.run(key, root, None), self.changes.get(), false);
        let value = make(cache, &key.to_string(), &request(|it| (it.roots, it.refresh) = (&roots, refresh)), |build| {
            was_built = true;
            self.run(key, root, Some(build))
        });
        cache.flush(&plain()).unwrap();

        let (is_undisturbed, seed) = (changes == self.changes.get(), self.seed);
        assert!(
            !is_undisturbed || value == fresh,
            "seed {seed}: key {key} is {value}, and a fresh build gives {fresh}"
        );
        let (builds, stored) = &mut self.stored.borrow_mut()[key];
        stored.retain(|_, built_at| !refresh && *builds - *built_at < MOST_VARIANTS);
        let is_due = stored.contains_key(&fresh);
        assert!(!(is_due && was_built), "seed {seed}: key {key} was built again for {fresh}");
        *builds += usize::from(was_built);
        if was_built && is_undisturbed && which != READER {
            stored.insert(fresh, *builds);
        }
        self.covered.update(|(due, disturbed)| (due + usize::from(is_due), disturbed + usize::from(!is_undisturbed)));
        value
    }
}

fn explore(seed: u64) {
    let world = World::new(seed);
    for _ in 0..LOOKUPS {
        let key = world.below(KEYS);
        match world.below(40) {
            0 => {
                world.caches[1 + world.below(3)].erase(key.to_string().as_str(), &plain()).unwrap();
                world.stored.borrow_mut()[key].1.clear();
            }
            1..20 => world.change(),
            _ => {}
        }
        world.look_up(key, &world.scene.at(CHECKOUTS[world.below(2)]));
    }
    let (due, disturbed) = world.covered.get();
    assert!(
        due > LOOKUPS / 5 && disturbed > LOOKUPS / 20,
        "seed {seed}: {due} hits were due, {disturbed} builds saw a change"
    );
    assert!(world.caches.iter().all(|cache| cache.stats().store_errors + cache.stats().store_rejections == 0));
}

#[test]
fn no_lookup_gets_a_value_that_a_fresh_build_would_not_give_and_none_builds_in_vain() {
    // Side by side, since each build sleeps until the file system's next tick.
    std::thread::scope(|scope| (0..SEEDS).for_each(|seed| _ = scope.spawn(move || explore(seed))));
}
