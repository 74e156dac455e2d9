//! The tracer's privilege stays with the tracer.

use crate::support::*;

const REPORT_SELF: &str = "sh -c 'id -u; id -G; grep -E \"^(Cap(Eff|Prm|Amb)|Sig(Blk|Ign))\" /proc/self/status; ls /proc/self/fd; echo $LD_LIBRARY_PATH'";

#[test]
fn under_sudo_the_job_and_the_recording_are_the_callers() {
    let lab = lab!("root", "setpriv");
    lab.build("shapes");
    let sudo = "SUDO_UID=65534 SUDO_GID=65534 SECRET=hunter2 leakrank run -q";
    for engine in engines() {
        assert_eq!(
            lab.run(&format!("{sudo} --engine {engine} -o self-{engine} -- {REPORT_SELF}")),
            lab.run(&format!("{AS_NOBODY} {REPORT_SELF}"))
        );
        lab.run(&format!("{sudo} --engine {engine} -o {engine} -- env TOKEN=hunter2 ./shapes 20"));
        assert_eq!(lab.run(&format!("stat -c '%u %a' {engine} {engine}/*")), "65534 700\n65534 600\n");
        leakrank::recording::Recording::open(&lab.path(engine))
            .unwrap()
            .read(|process| assert!(!format!("{process:?}").contains("hunter2")));
        expect(
            &lab,
            &format!("mkdir -p -m 755 roots; {sudo} --engine {engine} -o roots/rec -- true"),
            125,
            &["Permission denied"],
        );
    }
}

#[test]
fn with_file_capabilities_only_the_callers_processes_are_traced() {
    let lab = lab!("root", "setcap");
    lab.build("long_running");
    lab.run("setcap cap_bpf,cap_perfmon+ep leakrank");
    expect(
        &lab,
        &format!("{AS_NOBODY} leakrank run --engine ebpf -o rec --iteration step -- ./long_running _exit"),
        7,
        &["1 leak found", "long_running.c"],
    );

    lab.run("setcap cap_bpf,cap_perfmon,cap_sys_admin,cap_sys_ptrace,cap_dac_override+ep leakrank; mkdir -m 755 roots");
    let own = |prefix: &str| lab.run(&format!("{AS_NOBODY} LD_LIBRARY_PATH=/kept {prefix} {REPORT_SELF}"));
    assert_eq!(own("leakrank run -q --engine ebpf -o self --"), own(""));
    expect(&lab, &format!("{AS_NOBODY} leakrank run -o roots/rec -- true"), 125, &["Permission denied"]);
    expect(&lab, &format!("{AS_NOBODY} leakrank report rec -o roots/report"), 2, &["Permission denied"]);
    let roots = Running::start(&lab, "./long_running");
    expect(&lab, &format!("{AS_NOBODY} leakrank attach -o stolen --pid {}", roots.job), 2, &["is not yours"]);
}

#[test]
fn without_privilege_the_message_says_what_to_do() {
    let lab = lab!("root", "setpriv");
    expect(
        &lab,
        &format!("{AS_NOBODY} leakrank run --engine ebpf -o rec -- touch ran"),
        125,
        &["not allowed", "sudo", "--engine preload"],
    );
    expect(&lab, "test -e ran || test -e rec", 1, &[]);
    expect(
        &lab,
        &format!("{AS_NOBODY} leakrank doctor"),
        0,
        &["FAIL eBPF", "setcap cap_bpf,cap_perfmon", "will use the preload engine"],
    );
    expect(&lab, "leakrank doctor", 0, &["attach to a child", "will use the ebpf engine"]);
}
