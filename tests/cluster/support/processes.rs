//! A pod's processes, as the host sees them.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::faults::Undo;
use super::{Pod, Scenario};

/// Part of the command line of the sandbox's own processes; see hack/lib/images.sh.
const SANDBOX: &str = "2147483647";

#[derive(Clone, Debug)]
pub struct Process {
    /// On the host.
    pub pid: i32,
    /// In its container.
    pub inner_pid: i32,
    /// With spaces between the arguments.
    pub command: String,
    cgroups: String,
}

impl Process {
    fn read(pid: i32, pod: &Pod) -> Option<Self> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let cgroups = read("cgroup").filter(|groups| groups.contains(&format!("/pod{}/", pod.uid)))?;
        let command = read("cmdline")?.replace('\0', " ").trim_end().to_owned();
        let status = read("status")?;
        let inner_pid =
            status.lines().find(|line| line.starts_with("NSpid:"))?.rsplit('\t').next()?.parse().ok()?;
        (!command.is_empty() && !command.contains(SANDBOX)).then_some(Self {
            pid,
            inner_pid,
            command,
            cgroups,
        })
    }

    /// Does nothing if the process is gone, even when another has its id.
    pub fn signal(&self, signal: Signal) {
        if fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).is_ok_and(|groups| groups == self.cgroups)
        {
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }

    /// The process that started it, which for a container's first is the runtime's.
    pub fn parent(&self) -> Self {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let pid = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap();
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        Self { pid, inner_pid: 0, command: String::new(), cgroups }
    }

    /// Freezes or thaws its whole container.
    pub fn set_frozen(&self, frozen: bool) -> std::io::Result<()> {
        let (v1, v2) = if frozen { ("FROZEN", "1") } else { ("THAWED", "0") };
        self.configure("freezer", ("freezer.state", v1), ("cgroup.freeze", v2))
    }

    /// Limits its container to a thousandth of a core, in slices a second apart, or lifts the limit.
    pub fn set_throttled(&self, throttled: bool) -> std::io::Result<()> {
        let (v1, v2) = if throttled { ("1000", "1000 1000000") } else { ("-1", "max") };
        self.configure("cpu", ("cpu.cfs_period_us", "1000000"), ("cpu.max", v2))?;
        self.configure("cpu", ("cpu.cfs_quota_us", v1), ("cpu.max", v2))
    }

    /// Moves another process into its container's CPU cgroup.
    pub fn share_cpu_group(&self, pid: u32) -> std::io::Result<()> {
        let setting = ("cgroup.procs", &*pid.to_string());
        self.configure("cpu", setting, setting)
    }

    /// Writes a file of its container's cgroup: one for cgroup v1, the other for v2.
    fn configure(&self, controller: &str, v1: (&str, &str), v2: (&str, &str)) -> std::io::Result<()> {
        let group = |controller: &str| {
            let mut lines = self.cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            lines.find(|(controllers, _)| controllers.split(',').any(|it| it == controller)).map(|it| it.1)
        };
        match group(controller) {
            Some(group) => fs::write(format!("/sys/fs/cgroup/{controller}{group}/{}", v1.0), v1.1),
            None => fs::write(format!("/sys/fs/cgroup{}/{}", group("").unwrap_or_default(), v2.0), v2.1),
        }
    }
}

impl Pod {
    /// The live processes of its containers, in the order of their ids there.
    pub fn processes(&self) -> Vec<Process> {
        let pids =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|e| e.file_name().to_str()?.parse().ok());
        let mut processes: Vec<Process> = pids.filter_map(|pid| Process::read(pid, self)).collect();
        processes.sort_by_key(|process| process.inner_pid);
        processes
    }

    /// Whether a process's command line starts like this.
    pub fn runs(&self, command: &str) -> bool {
        self.processes().iter().any(|process| process.command.starts_with(command))
    }

    /// The first process whose command line starts like this.
    #[track_caller]
    pub fn process(&self, command: &str) -> Process {
        let found = self.processes().into_iter().find(|process| process.command.starts_with(command));
        found.unwrap_or_else(|| panic!("{} runs no {command:?}, only {:?}", self.name, self.processes()))
    }

    /// PID 1 of its container.
    #[track_caller]
    pub fn init(&self) -> Process {
        self.process("")
    }

    /// Kills its containers, which the kubelet then restarts in place.
    pub fn kill_containers(&self) {
        self.processes()
            .iter()
            .filter(|process| process.inner_pid == 1)
            .for_each(|init| init.signal(Signal::SIGKILL));
    }
}

impl Scenario {
    /// Stops the process with SIGSTOP, until [`Scenario::restore`] or a SIGCONT.
    pub fn pause(&self, process: &Process) {
        process.signal(Signal::SIGSTOP);
        self.remember(Undo::Resume(process.clone()));
    }

    /// Freezes the pod's container, until [`Scenario::restore`].
    pub fn freeze(&self, pod: &Pod) -> Process {
        let init = pod.init();
        init.set_frozen(true).unwrap();
        self.remember(Undo::Thaw(init.clone()));
        init
    }
}
