//! How long a waiter pauses between polls.

use std::time::Duration;

use crate::settings::text_variable;
use crate::sys::process;

/// The requests a second that all waiters together send to a server: at first, and during a long build.
const FIRST_RATE: f64 = 350.0;
const LAST_RATE: f64 = 100.0;

/// A part of the time that the build has taken so far, which is the best guess of how long it will go on: a short build
/// is noticed soon, and a long one is seldom asked about.
pub fn alone(interval: Duration, building_for: Duration) -> Duration {
    (building_for / 8).clamp(interval / 16, interval)
}

/// For one of so many `waiters` at a server. Their first pauses spread them out evenly, and later ones keep them apart.
pub fn in_crowd(interval: Duration, building_for: Duration, waiters: u32, is_first: bool) -> Duration {
    let at_rate = |rate| Duration::from_secs_f64(f64::from(waiters) / rate);
    let share = (building_for / 4).clamp(at_rate(FIRST_RATE), at_rate(LAST_RATE));
    let (usual, chance) = (alone(interval, building_for).max(building_for / 32).max(share), process::random_fraction());
    usual.mul_f64(if is_first { chance } else { 0.8 + 0.4 * chance })
}

/// How many processes may be waiting at a server, by what launchers tell their ranks. Behind a directory, one waits for
/// its whole machine.
pub fn waiters(is_behind_directory: bool) -> u32 {
    count_waiters(is_behind_directory, |names| text_variable(names)?.parse().ok().filter(|&count| count > 0))
}

fn count_waiters(is_behind_directory: bool, count: impl Fn(&[&str]) -> Option<u32>) -> u32 {
    let ranks = count(&["WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]);
    let together = count(&["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"]);
    let machines = ranks.zip(together).map(|(ranks, together)| ranks / together).or(count(&["SLURM_JOB_NUM_NODES"]));
    count(&["KILN_WAITERS"]).or(machines.filter(|_| is_behind_directory)).or(ranks).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn launchers_say_how_many_wait() {
        for (variables, expected) in [
            (&[][..], [1, 1]),
            (&[("WORLD_SIZE", 64), ("LOCAL_WORLD_SIZE", 8)], [64, 8]),
            (&[("SLURM_NTASKS", 64), ("SLURM_JOB_NUM_NODES", 16)], [64, 16]),
            (&[("PMI_SIZE", 64)], [64, 64]),
            (&[("WORLD_SIZE", 64), ("KILN_WAITERS", 500)], [500, 500]),
        ] {
            let count =
                |names: &[&str]| variables.iter().find(|(name, _)| names.contains(name)).map(|&(_, count)| count);
            assert_eq!(
                [false, true].map(|is_behind_directory| super::count_waiters(is_behind_directory, count)),
                expected
            );
        }
    }
}
