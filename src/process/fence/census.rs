//! Finds what the fence must reach, cheaply enough to do so ten times a second.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Pid, getpgid, getpgrp, getppid};

use super::tripwire::Target;
use crate::process::descendants::has_children;
use crate::process::os::{list_processes, parent_of};

/// Under a subreaper a descendant stays one, and a stranger too, so each process's ancestry is read only once.
pub struct Census {
    known: HashMap<Pid, Known>,
    /// Whether the worker's group may hold others, such as the script that called it.
    shares_group: bool,
}

#[derive(Clone, Copy)]
struct Known {
    /// Of its folder in /proc, which tells it from a later process with the same number.
    inode: u64,
    is_ours: bool,
}

impl Census {
    pub fn new() -> Self {
        let is_containers_group = getppid().as_raw() == 1 && getpgrp() == getppid();
        let listed: Vec<_> = list_processes().collect();
        // With no child yet, every other process is a stranger. Tracing a whole host's takes milliseconds.
        let is_childless = !has_children();
        let strangers = listed.into_iter().filter(|&(pid, _)| is_childless && pid != Pid::this());
        let known = strangers.map(|(pid, inode)| (pid, Known { inode, is_ours: false })).collect();
        Self { known, shares_group: !is_containers_group }
    }

    /// How many processes were visible.
    pub fn size(&self) -> u32 {
        self.known.len().try_into().unwrap_or(u32::MAX)
    }

    /// The targets that cover this process and its descendants, each with a process that it covers.
    pub fn take(&mut self) -> HashMap<Target, Pid> {
        let listed: HashMap<_, _> = list_processes().collect();
        self.known.retain(|pid, known| listed.get(pid) == Some(&known.inode));
        for &pid in listed.keys() {
            self.trace(pid, &listed);
        }
        let ours = self.known.iter().filter(|(_, known)| known.is_ours);
        ours.filter_map(|(&pid, _)| Some((self.target_for(pid)?, pid))).collect()
    }

    /// Whether `member` is still the process that was counted, and still covered by `target`.
    pub fn confirms(&self, member: Pid, target: Target) -> bool {
        let is_same =
            |known: &Known| fs::metadata(format!("/proc/{member}")).is_ok_and(|it| it.ino() == known.inode);
        self.target_for(member) == Some(target) && self.known.get(&member).is_some_and(is_same)
    }

    /// Follows the parents up to a known one. If one ends meanwhile, the next census tries again.
    fn trace(&mut self, mut pid: Pid, listed: &HashMap<Pid, u64>) -> Option<()> {
        let mut lineage = Vec::new();
        let is_ours = loop {
            if let Some(known) = self.known.get(&pid) {
                break known.is_ours;
            } else if pid.as_raw() == 0 {
                break false;
            }
            lineage.push((pid, *listed.get(&pid).filter(|_| lineage.len() <= listed.len())?));
            if pid == Pid::this() {
                break true;
            }
            pid = parent_of(pid)?;
        };
        self.known.extend(lineage.into_iter().map(|(pid, inode)| (pid, Known { inode, is_ours })));
        Some(())
    }

    /// A whole group also covers the processes that are yet to be forked, but it must hold no stranger.
    fn target_for(&self, pid: Pid) -> Option<Target> {
        let group = getpgid(Some(pid)).ok()?;
        let is_shared = match self.known.get(&group) {
            _ if group == getpgrp() => self.shares_group,
            Some(leader) => !leader.is_ours,
            // Zero stands for a group of an outer namespace.
            None => group.as_raw() == 0,
        };
        Some(if is_shared { Target::Process(pid) } else { Target::Group(group) })
    }
}
