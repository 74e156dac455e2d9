//! Times a command, with all the processes that it waits for.

use std::process::Stdio;
use std::time::Instant;

use leakrank_tests::lab::Lab;

/// One run.
#[derive(Clone, Copy, Default)]
pub struct Run {
    /// Seconds.
    pub wall: f64,
    /// Seconds, tracers and helpers included.
    pub cpu: f64,
    /// The largest process's peak RSS, and the most that eBPF maps held, in MiB.
    pub memory: f64,
    /// The size of all that was written under the name `rec`, in kB.
    pub recording: f64,
    /// The number that the command printed first, if any.
    pub printed: f64,
}

/// The bytes of the eBPF maps that a process holds.
pub fn map_bytes(pid: u32) -> f64 {
    let files = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let texts = files.filter_map(|file| std::fs::read_to_string(file.path()).ok());
    let maps: std::collections::BTreeMap<u64, f64> =
        texts.filter_map(|text| Some((field(&text, "map_id:")? as u64, field(&text, "memlock:")?))).collect();
    maps.values().sum()
}

/// The number after `key` in a file of `/proc`.
pub fn field(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// Runs `line`, and calls `watch` with its pid a few times a second.
pub fn once(lab: &Lab, line: &str, mut watch: impl FnMut(u32) + Send) -> Run {
    lab.run("rm -rf rec*");
    let started = Instant::now();
    #[expect(clippy::zombie_processes, reason = "wait4 below reaps it, and gives its usage too")]
    let child =
        lab.command(&format!("exec {line} >printed 2>errors")).stdout(Stdio::null()).spawn().expect("bash can be run");
    let ((done, is_done), pid) = (std::sync::mpsc::channel::<()>(), child.id());
    // SAFETY: the structure is integers, for which zero is a value.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    let (wall, maps) = std::thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let pauses = std::iter::from_fn(|| {
                is_done.recv_timeout(std::time::Duration::from_millis(200)).is_err().then_some(())
            });
            pauses.map(|()| (watch(pid), map_bytes(pid)).1).fold(0.0, f64::max)
        });
        // SAFETY: both pointers are to live values.
        unsafe { libc::wait4(pid as i32, &mut status, 0, &mut usage) };
        let wall = started.elapsed().as_secs_f64();
        _ = done.send(());
        (wall, watcher.join().unwrap_or(0.0))
    });
    assert!(status == 0, "`{line}` failed: {}", lab.run("tail errors"));
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let number = |line: &str| lab.run(line).split_whitespace().next().and_then(|word| word.parse().ok()).unwrap_or(0.0);
    Run {
        wall,
        cpu: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        memory: usage.ru_maxrss as f64 / 1024.0 + maps / 1048576.0,
        recording: number("find . -path './rec*' -type f -exec cat {} + | wc -c") / 1e3,
        printed: number("grep -E '^[0-9.]+( ns/.*)?$' printed || true"),
    }
}

/// The runs of one command.
#[derive(Clone, Default)]
pub struct Runs(pub Vec<Run>);

impl Runs {
    fn sorted(&self, figure: impl Fn(&Run) -> f64) -> Vec<f64> {
        let mut all: Vec<f64> = self.0.iter().map(figure).collect();
        all.sort_by(f64::total_cmp);
        all
    }

    pub fn median(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        let all = self.sorted(figure);
        (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0
    }

    pub fn least(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        self.sorted(figure)[0]
    }

    /// Half the distance between the least and the most.
    pub fn spread(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        let all = self.sorted(figure);
        (all[all.len() - 1] - all[0]) / 2.0
    }
}

/// Runs each of `lines` in turn, `rounds` times over, so that drift in the machine's speed touches all alike.
pub fn interleaved(lab: &Lab, lines: &[String], rounds: usize) -> Vec<Runs> {
    let mut all = vec![Runs::default(); lines.len()];
    for _ in 0..rounds {
        lines.iter().zip(&mut all).for_each(|(line, runs)| runs.0.push(once(lab, line, |_| {})));
    }
    all
}
