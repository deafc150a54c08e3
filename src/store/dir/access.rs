//! Who owns, and who may use, what a directory store creates.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use crate::sys::process;

const GROUP: u32 = 0o070;
const GROUP_READS: u32 = 0o050;
const GROUP_WRITES: u32 = 0o020;
const OTHERS: u32 = 0o007;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;
const SET_GROUP: u32 = 0o2000;
const PRIVATE: u32 = 0o700;

/// How a new file or directory differs from one that is private to its maker.
#[derive(Default, PartialEq)]
pub struct Access {
    /// Root gives what it makes to the owner of the directory around it, who would otherwise be locked out.
    owner: Option<(u32, u32)>,
    group: Option<u32>,
    /// For a directory.
    mode: Option<u32>,
    /// The group gets only as much of `mode` as the umask leaves it. Otherwise the mode overrides the umask.
    follows_umask: bool,
}

impl Access {
    /// Inside a store, its root decides: whoever may write that could replace anything in it, and so gets the use of what
    /// is made there. A new root is open to the group of the directory around it as far as the umask allows, and wholly
    /// if that directory is marked as the group's own by its set-group-id bit.
    pub fn to(path: &Path, root: &Path, is_shared: bool) -> Self {
        let parent = path.parent().unwrap_or(root);
        let is_inside = parent.starts_with(root);
        let owner = process::is_root().then(|| parent.metadata().ok()).flatten();
        let owner = owner.map(|parent| (parent.uid(), parent.gid())).filter(|&(user, _)| user != 0);
        let around = if is_inside { root } else { parent }.metadata();
        let (mode, group) = around.map_or((0, 0), |around| (around.mode(), around.gid()));
        let has = |bits| mode & bits == bits;
        // As /tmp is: everybody writes there, and nobody trusts the others.
        let is_public = has(STICKY | OTHERS_WRITE);
        let group_writes = has(GROUP_WRITES) && !is_public;
        // The mode that a new root gets under the umask 022.
        let group_reads = mode & (SET_GROUP | GROUP | OTHERS) == SET_GROUP | GROUP_READS;
        let for_group = if is_shared || group_writes { Some(GROUP) } else { group_reads.then_some(GROUP_READS) };
        let for_others = if is_inside && (is_shared || has(OTHERS_WRITE)) { mode & OTHERS } else { 0 };
        let is_decided = is_inside || is_shared || has(SET_GROUP | GROUP_WRITES);
        Self {
            owner,
            group: (group_writes || group_reads).then_some(group),
            mode: for_group.map(|for_group| SET_GROUP | PRIVATE | for_group | for_others),
            follows_umask: for_group.is_some() && !is_decided,
        }
    }

    /// The mode to make a directory with. The umask can be read only by changing it, so the kernel applies it here.
    pub fn first_mode(&self) -> u32 {
        self.mode.filter(|_| self.follows_umask).map_or(PRIVATE, |mode| mode & (PRIVATE | GROUP))
    }

    /// Keeps these `bits` of the mode. Failures are ignored, since some mounts have no owners or modes to set.
    pub fn grant(&self, made: &File, bits: u32) {
        let group = self.group.or(self.owner.map(|(_, group)| group));
        let is_wrong_group = group.is_some() && fchown(made, self.owner.map(|(user, _)| user), group).is_err();
        // The maker's own group is not the one that shares the store.
        let mut bits = if is_wrong_group && self.group.is_some() { bits & !GROUP } else { bits };
        if self.follows_umask {
            let left = made.metadata().map_or(0, |made| made.mode()) & bits & GROUP;
            bits &= if left & GROUP_READS == GROUP_READS { SET_GROUP | PRIVATE | left } else { PRIVATE };
        }
        _ = self.mode.map(|mode| made.set_permissions(Permissions::from_mode(mode & bits)));
    }
}
