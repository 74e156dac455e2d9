//! leakrank and its peers, as commands.

const LSAN: &str = "env LD_PRELOAD=liblsan.so.0 LSAN_OPTIONS=exitcode=0:log_path=rec:malloc_context_size=256";

/// Each tool's name, what to put before the program, and about how many microseconds a pair takes under it.
pub fn tools() -> Vec<(&'static str, String, f64)> {
    let leakrank = |flags: &str| format!("leakrank run -q -o rec {flags} --");
    vec![
        ("untraced", String::new(), 0.15),
        ("eBPF", leakrank("--engine ebpf"), 8.0),
        ("empty probes", leakrank("--engine ebpf --empty-probes placed"), 6.0),
        ("empty probes at the symbols", leakrank("--engine ebpf --empty-probes symbols"), 15.0),
        ("preload", leakrank("--engine preload"), 0.4),
        ("preload --sample 512KiB", leakrank("--sample 512KiB"), 0.15),
        ("heaptrack", "heaptrack -o rec.$$".into(), 2.0),
        ("heaptrack --raw", "heaptrack --raw -o rec.$$".into(), 2.0),
        ("valgrind", "valgrind -q --leak-check=full --log-file=rec.%p".into(), 5.0),
        ("LeakSanitizer, whole stacks", format!("{LSAN}:fast_unwind_on_malloc=0"), 8.0),
        ("LeakSanitizer, frame pointers", LSAN.into(), 0.3),
        ("jemalloc", "env LD_PRELOAD=libjemalloc.so.2".into(), 0.15),
        (
            "jemalloc's profiler, 512 KiB",
            "env LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,lg_prof_sample:19,prof_final:true,prof_prefix:rec"
                .into(),
            0.15,
        ),
    ]
}

pub fn prefix_of(tool: &str) -> String {
    tools().into_iter().find(|known| known.0 == tool).expect("it is one of the tools").1
}

/// The command for `ranks` ranks of `program`, or for it alone if that is 0. leakrank goes before the launcher, and the
/// others in each rank.
pub fn on_ranks(prefix: &str, ranks: u32, program: &str) -> String {
    match ranks {
        0 => format!("{prefix} {program}"),
        _ if prefix.contains("leakrank") => format!("{prefix} mpirun.openmpi -np {ranks} {program}"),
        _ => format!("mpirun.openmpi -np {ranks} sh -c 'exec {prefix} {program}'"),
    }
}
