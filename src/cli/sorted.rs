//! Sorting more items than fit in memory: sorted runs go to temporary files, and are merged as they are read.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Of encoded items. In memory they take some three times as much.
const RUN_SIZE: usize = 8 << 20;

type Compare<T> = dyn Fn(&T, &T) -> Ordering;

pub struct Sorted<T> {
    compare: Box<Compare<T>>,
    runs: Vec<File>,
    /// The last run, and its encoded size.
    last: (Vec<T>, usize),
}

fn read<T: DeserializeOwned>(run: &mut impl BufRead) -> io::Result<T> {
    let mut size = [0; 4];
    run.read_exact(&mut size)?;
    let mut bytes = Vec::new();
    run.take(u32::from_le_bytes(size).into()).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

impl<T: Clone + Serialize + DeserializeOwned> Sorted<T> {
    pub fn new(compare: impl Fn(&T, &T) -> Ordering + 'static) -> Self {
        Self { compare: Box::new(compare), runs: Vec::new(), last: (Vec::new(), 0) }
    }

    pub fn push(&mut self, item: T) -> io::Result<()> {
        self.last.1 += postcard::experimental::serialized_size(&item).map_err(io::Error::other)?;
        self.last.0.push(item);
        if self.last.1 < RUN_SIZE {
            return Ok(());
        }
        let (mut run, (mut items, _)) = (BufWriter::new(tempfile::tempfile()?), std::mem::take(&mut self.last));
        items.sort_unstable_by(&self.compare);
        for item in items {
            let bytes = postcard::to_stdvec(&item).map_err(io::Error::other)?;
            run.write_all(&(bytes.len() as u32).to_le_bytes())?;
            run.write_all(&bytes)?;
        }
        self.runs.push(run.into_inner()?);
        Ok(())
    }

    /// Visits the items in order, and one of each that are equal.
    pub fn for_each(&mut self, mut visit: impl FnMut(&T) -> io::Result<()>) -> io::Result<()> {
        self.last.0.sort_unstable_by(&self.compare);
        let mut runs: Vec<Box<dyn Iterator<Item = io::Result<T>>>> =
            vec![Box::new(self.last.0.iter().cloned().map(Ok))];
        for mut file in &self.runs {
            file.rewind()?;
            let mut run = BufReader::new(file);
            runs.push(Box::new(std::iter::from_fn(move || {
                (!run.fill_buf().is_ok_and(<[u8]>::is_empty)).then(|| read(&mut run))
            })));
        }
        // The next item of each run, with the least one last.
        let (mut heads, mut previous) = (Vec::<(T, usize)>::new(), None);
        let mut advance = |heads: &mut Vec<(T, usize)>, run: usize| {
            let Some(item) = runs[run].next().transpose()? else { return io::Result::Ok(()) };
            heads.insert(heads.partition_point(|(other, _)| (self.compare)(other, &item).is_gt()), (item, run));
            Ok(())
        };
        (0..=self.runs.len()).try_for_each(|run| advance(&mut heads, run))?;
        while let Some((item, run)) = heads.pop() {
            if previous.is_none_or(|previous| (self.compare)(&previous, &item).is_ne()) {
                visit(&item)?;
            }
            previous = Some(item);
            advance(&mut heads, run)?;
        }
        Ok(())
    }
}
