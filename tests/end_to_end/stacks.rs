//! The MPI libraries, compilers and C library that clusters have and Debian 12 lacks. `cargo xtask test --stacks` installs
//! them and runs these.

use crate::mpi::assert_tile_leak;
use crate::support::*;
use crate::tracking::assert_handle_cases;

fn cache() -> String {
    std::env::var("LEAKRANK_CACHE").expect("`cargo xtask test --stacks` runs this test")
}

/// Checks `tiles` and the handle cases, as `nobody` under preload and as root under eBPF.
fn assert_works_on(stack: &str, compiler_flags: &str, launcher: &str) {
    let Some(lab) = lab_with(&["root", "unshare", "setpriv", "ip"]) else { return };
    let prefix = format!("{}/{stack}", cache());
    let flags = format!("-L{prefix}/lib -Wl,-rpath,{prefix}/lib -Wl,--allow-shlib-undefined {compiler_flags}");
    for name in ["tiles", "handles", "mpi_cases"] {
        // MPICH's MPI_STATUSES_IGNORE looks like an array with no room.
        lab.build_with(
            "cc",
            &format!("{name}.c"),
            name,
            &format!("-Wno-stringop-overflow {flags}").replace("PREFIX", &prefix),
        );
    }
    for (engine, user) in [("preload", unprivileged(&lab)), ("ebpf", "env")] {
        let trace = |flags: &str, job: &str| {
            let run = format!("leakrank run -q -o rec --engine {engine} {flags} -- {launcher} -np 2 {job}");
            lab.run(&format!(
                "rm -rf rec written; timeout 300 unshare -mn bash $P/../end_to_end/on_stack.sh {prefix} {user} {run} > printed"
            ));
            Report::of(&lab, "rec")
        };
        assert_tile_leak(&trace("--iteration send_round", "./tiles 200 leak"), 2, 200);
        trace("--iteration send_round", "./tiles 200").assert_no_leak();
        assert_eq!(trace("--iteration step", "./mpi_cases communicators").leaking("mpi-"), ["third_communicator"]);
        let requests = |case| trace("--iteration step --track mpi-handles", &format!("./mpi_cases {case}"));
        assert_eq!(requests("forgotten-wait").leaking("mpi-"), ["forgotten_wait"]);
        assert_eq!(requests("correct").leaking("mpi-"), [""; 0]);
        assert_handle_cases(&lab, trace);
        // The others cannot start again, traced or not.
        if stack == "mpich-5" {
            trace("--iteration step", "./handles two-sessions");
            expect(&lab, "leakrank check rec", 3, &["--ignore-sessions"]);
            assert!(
                trace("--iteration step --ignore-sessions", "./handles two-sessions").leaking("heap").contains(&"step")
            );
        }
    }
}

#[test]
#[ignore = "needs --stacks"]
fn open_mpi_5() {
    assert_works_on("openmpi-5", "-IPREFIX/include -lmpi", "mpirun --oversubscribe");
}

#[test]
#[ignore = "needs --stacks"]
fn mpich_5() {
    assert_works_on("mpich-5", "-IPREFIX/include -lmpi", "mpirun");
}

#[test]
#[ignore = "needs --stacks"]
fn mpich_5_with_the_standard_abi() {
    assert_works_on("mpich-5", "-IPREFIX/include -DMPI_ABI -lmpi_abi", "mpirun");
}

#[test]
#[ignore = "needs --stacks"]
fn mvapich_4() {
    assert_works_on("mvapich-4", "-IPREFIX/include -lmpi", "mpirun");
}

/// Its run-time package has no header, and it has MPICH's ABI.
#[test]
#[ignore = "needs --stacks"]
fn intel_mpi() {
    assert_works_on("intel", "-I/usr/include/x86_64-linux-gnu/mpich -lmpi", "mpiexec.hydra");
}

#[test]
#[ignore = "needs --stacks"]
fn flang() {
    let lab = lab!("flang-new-19");
    lab.run("flang-new-19 -g $P/sea_ice.f90 -o thaw");
    crate::names::assert_melts(&lab, "thaw", "sea_ice::melt sea_ice.f90:7");
}

/// Both the packaged tracer and the job have RHEL 8's C library, in a root of their own.
#[test]
#[ignore = "needs --stacks"]
fn glibc_2_28() {
    let lab = lab!("root", "unshare");
    let root = format!("{}/sysroot_linux-64-2.28/x86_64-conda-linux-gnu/sysroot", cache());
    // It comes without the kernel's headers.
    let headers = "-idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu";
    let compiler = format!("cc {headers} --sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{root}/lib64");
    lab.run(&format!(
        "mkdir -p old/{{proc,dev,sys,tmp}}; cp -aL {root}/lib64 old; cp {}/libgcc-14/lib/libgcc_s.so.1 old/lib64
         tar -xzf '{}'/leakrank-*.tar.gz -C old --strip-components=1",
        cache(),
        repository("target/dist").display()
    ));
    for name in ["shapes", "resources"] {
        lab.build_with(&compiler, &format!("{name}.c"), &format!("old/{name}"), "");
    }
    for engine in engines() {
        let trace = |arguments: &str| {
            lab.run(&format!(
                "rm -rf old/rec; unshare -m sh -c 'for place in proc dev sys; do mount --rbind /$place old/$place; done
                 chroot old /bin/leakrank run -q -o rec --engine {engine} {arguments}'"
            ));
            let report = Report::of(&lab, "old/rec");
            report.assert_complete();
            assert!(
                list(&report.0["modules"])
                    .iter()
                    .any(|module| module["path"].as_str().unwrap().contains("/lib64/libc"))
            );
            report
        };
        assert_eq!(trace("--iteration step -- /shapes 100").live("steady"), (4000, 100));
        let threads = trace("--iteration start_service -- /resources threads");
        assert_eq!(threads.leaks_of("thread").len(), 2);
    }
}
