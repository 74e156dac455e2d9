//! Kernels on which a seccomp filter can kill the job at a return probe.

use crate::capture::os::procfs::{Proc, field};

pub const WARNING: &str = "the job runs under a seccomp filter, which on this kernel may kill it at a return probe. \
                           Use --engine preload, or Linux 6.12.14, 6.13.3 or later";

pub fn is_at_risk(process: &Proc) -> bool {
    /// The mode of a process that has a filter.
    const FILTER: &str = "2";
    nix::sys::utsname::uname().is_ok_and(|system| return_probes_meet_seccomp(&system.release().to_string_lossy()))
        && field(&process.text("status"), "Seccomp:") == Some(FILTER)
}

/// Return probes make a system call of their own since Linux 6.11, and until these releases a filter could kill it.
fn return_probes_meet_seccomp(release: &str) -> bool {
    let mut numbers =
        release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse::<u32>().unwrap_or(0));
    matches!([(); 3].map(|()| numbers.next().unwrap_or(0)), [6, 11, _] | [6, 12, ..14] | [6, 13, ..3])
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_kernels_whose_filters_see_return_probes_are_at_risk() {
        let at_risk = ["6.1.0-28-amd64", "6.11.0-9-generic", "6.12.13", "6.12.14", "6.13.2", "6.14.0"]
            .map(super::return_probes_meet_seccomp);
        assert_eq!(at_risk, [false, true, true, false, true, false]);
    }
}
