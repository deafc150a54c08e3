//! Who owns, and who may use, what a directory store creates.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use crate::sys::process;

const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;
const SET_GROUP: u32 = 0o2000;

/// How a new file or directory differs from one that is private to its maker.
#[derive(Default, PartialEq)]
pub struct Access {
    /// Root gives what it makes to the owner of the directory around it, who would otherwise be locked out.
    owner: Option<(u32, u32)>,
    group: Option<u32>,
    /// For a directory. It overrides the umask.
    mode: Option<u32>,
}

impl Access {
    /// Whoever may write the store's root could replace anything in it, and so gets the use of what is made there. The
    /// root itself is shared like that only in a set-group-id directory, which is how a group's own is marked.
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
        let has_group = has(GROUP_WRITES) && !is_public && (is_inside || has(SET_GROUP));
        let for_others = if is_inside && (is_shared || has(OTHERS_WRITE)) { mode & 0o007 } else { 0 };
        Self { owner, group: has_group.then_some(group), mode: (is_shared || has_group).then_some(0o2770 | for_others) }
    }

    /// Keeps these `bits` of the mode. Failures are ignored, since some mounts have no owners or modes to set.
    pub fn grant(&self, made: &File, bits: u32) {
        let group = self.group.or(self.owner.map(|(_, group)| group));
        let is_wrong_group = group.is_some() && fchown(made, self.owner.map(|(user, _)| user), group).is_err();
        // The maker's own group is not the one that shares the store.
        let bits = if is_wrong_group && self.group.is_some() { bits & !0o070 } else { bits };
        _ = self.mode.map(|mode| made.set_permissions(Permissions::from_mode(mode & bits)));
    }
}
