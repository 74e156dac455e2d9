//! Kernels on which a seccomp filter can kill the job at a return probe.

use crate::capture::os::procfs::{Proc, field};

/// Why such a process gets no probes.
pub const REFUSAL: &str = "it has a seccomp filter, which on this kernel could kill it at a return probe. \
                           Use --engine preload, or Linux 6.12.14, 6.13.3 or later";

pub fn is_kernel_at_risk() -> bool {
    nix::sys::utsname::uname().is_ok_and(|system| return_probes_meet_seccomp(&system.release().to_string_lossy()))
}

pub fn is_at_risk(process: &Proc) -> bool {
    is_kernel_at_risk() && field(&process.text("status"), "Seccomp:").is_some_and(|mode| mode != "0")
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
