//! Names and lines in stripped code, other compilers' spellings, and whose a library is.

use crate::support::*;

/// Builds `store` and its library, which lies under a site's own prefix.
fn build_store(lab: &Lab, library_flags: &str) -> &'static str {
    const LIBRARY: &str = "apps/Store/1.2/lib/libstore.so.1";
    lab.run("mkdir -p apps/Store/1.2/lib");
    let flags = format!("-DLIBRARY -shared -fPIC -Wl,-soname,libstore.so.1 {library_flags}");
    lab.build_with("cc", "store.c", LIBRARY, &flags);
    lab.build_with("cc", "store.c", "store", &format!("{LIBRARY} -Wl,-rpath,$LAB/apps/Store/1.2/lib"));
    LIBRARY
}

/// The user's frame of each leak, as `function file:line`.
fn places(report: &Report) -> Vec<String> {
    let place = |site: &&Value| {
        let frame = &site["stack"][number(&site["user_frame"]) as usize];
        format!("{} {}:{}", frame["function"], frame["file"], frame["line"]).replace('"', "")
    };
    let mut places: Vec<_> = report.leaks_of("heap").iter().map(place).collect();
    places.sort();
    places
}

const NAMED: [&str; 2] = ["save_field store.c:10", "save_mesh store.c:9"];
const UNNAMED: [&str; 2] = ["null null:null"; 2];

/// Records `store` with no symbols, whose debug file is then `debug/deep/down/any.name`. Returns its step's address.
fn record_stripped(lab: &Lab) -> String {
    build_store(lab, "-s");
    let address = lab.run("nm store | sed -n 's/^0*\\(.*\\) T step$/\\1/p'");
    lab.run("mkdir -p debug/deep/down; objcopy --only-keep-debug store debug/deep/down/any.name; strip store");
    let step = format!("--engine preload --iteration store+0x{}", address.trim());
    assert_eq!(places(&trace(lab, &format!("{step} -- ./store"))), UNNAMED);
    step
}

#[test]
fn red_hats_packed_symbols_and_zstd_sections_are_read() {
    let lab = lab!("xz");
    let library = build_store(&lab, "-g0");
    lab.run(&format!(
        "objcopy --only-keep-debug -N store_open {library} table; xz table; strip {library}
         objcopy --add-section .gnu_debugdata=table.xz {library} && objcopy --compress-debug-sections=zstd store"
    ));
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --iteration step -- ./store"));
        assert_eq!(functions(report.site("save_mesh"))[..3], ["hidden_part", "store_open", "save_mesh"]);
        assert_eq!(places(&report), NAMED);
    }
}

#[test]
fn a_stripped_program_gets_its_names_afterwards_and_only_from_its_own_build() {
    let lab = Lab::default();
    record_stripped(&lab);
    let symbolize = "leakrank symbolize rec";
    expect(&lab, "leakrank report rec", 0, &["names are missing for", "store", "leakrank symbolize"]);
    let before = (lab.run("sha256sum rec/*.lrk"), Report::of(&lab, "rec"));

    lab.run("mkdir other; mkfifo other/pipe");
    lab.build_with("cc", "store.c", "other/store.debug", "-O1 apps/Store/1.2/lib/libstore.so.1");
    expect(&lab, &format!("{symbolize} --debug-dir other"), 0, &["store.debug was refused", "another build"]);
    assert_eq!(places(&Report::of(&lab, "rec")), UNNAMED);
    expect(&lab, &format!("{symbolize} --debug-dir nowhere"), 2, &["nowhere", "--debug-dir"]);
    // It is killed in the middle of writing.
    assert_ne!(outcome(&lab, &format!("ulimit -f 0; {symbolize} --debug-dir debug")).0, 0);
    assert_eq!(Report::of(&lab, "rec").0, before.1.0);

    expect(
        &lab,
        &format!("{symbolize} --debug-dir other --debug-dir debug"),
        0,
        &["added, from debug/deep/down/any.name"],
    );
    let report = Report::of(&lab, "rec");
    report.assert_complete();
    assert_eq!((places(&report), lab.run("sha256sum rec/*.lrk")), (NAMED.map(String::from).into(), before.0));
    assert_eq!(report.worst()["id"], before.1.worst()["id"]);
    expect(&lab, "truncate -s -9 rec/symbols.lrn; leakrank report rec", 0, &["cannot be read. Run it again"]);
}

#[test]
fn names_come_from_a_debuginfod_with_the_part_that_packages_share() {
    let lab = lab!("namespaces", "debuginfod", "dwz", "ip");
    record_stripped(&lab);
    lab.run("cd debug; cp deep/down/any.name twin; dwz -m shared -M /nowhere/shared deep/down/any.name twin; rm twin");
    std::fs::write(
        lab.path("ask"),
        "ip link set lo up
         debuginfod -F -p 8002 -d :memory: debug > served 2>&1 &
         export DEBUGINFOD_URLS='http://127.0.0.1:9 http://127.0.0.1:8002/'
         unset http_proxy HTTP_PROXY https_proxy HTTPS_PROXY all_proxy ALL_PROXY
         # The server answers before it has read all its files.
         for _ in $(seq 100); do sleep 0.3; leakrank symbolize rec; leakrank report rec | grep -q store.c: && break; done",
    )
    .unwrap();
    let said = ["127.0.0.1:9 failed", "added, from http://127.0.0.1:8002/buildid/"];
    expect(&lab, "unshare -rnpf --kill-child --mount-proc bash ask", 0, &said);
    assert_eq!(places(&Report::of(&lab, "rec")), NAMED);
}

#[test]
fn unnamed_leaks_stay_apart_in_baselines_and_older_baselines_excuse_what_they_did() {
    let lab = Lab::default();
    let step = record_stripped(&lab);
    lab.run(&format!("leakrank run -q -o fixed {step} -- ./store fixed; leakrank check fixed --write-baseline one"));
    let changes = json_of(&lab, "leakrank diff fixed rec --format json");
    let statuses: Vec<_> = list(&changes["changes"]).iter().map(|leak| &leak["status"]).collect();
    assert_eq!(statuses, ["new", "unchanged"]);
    expect(&lab, "leakrank check rec --baseline one", 1, &["FAIL"]);
    lab.run("printf 'version 1\\nleak heap\\nrate 1554 per iteration\\nin store_open\\nin store\\n' > released");
    lab.run("sed -i 's/^in store_open/in libstore.so.1\\n&/' released");
    expect(&lab, "leakrank check rec --baseline released", 0, &["PASS"]);
    expect(&lab, "leakrank symbolize fixed --debug-dir debug; leakrank check fixed --baseline one", 0, &["PASS"]);
}

#[test]
fn a_library_under_a_sites_prefix_is_not_the_users_unless_its_sources_or_a_flag_say_so() {
    let lab = Lab::default();
    let owners = |report: &Report| report.leaks_of("heap").iter().map(|site| site["owner"].clone()).collect::<Value>();
    build_store(&lab, "-g0");
    let report = trace(&lab, "--iteration step -- ./store");
    assert_eq!((owners(&report), places(&report)), (json!(["library", "library"]), NAMED.map(String::from).into()));
    for place in ["libstore", "Store", "./apps"] {
        assert_eq!(Report::of(&lab, &format!("rec --own {place}")).leaking("heap"), ["hidden_part"], "{place}");
    }
    expect(&lab, "leakrank report rec --own libstor", 0, &["names libstor, where no module"]);

    build_store(&lab, "");
    assert_eq!(owners(&trace(&lab, "--iteration step -- ./store")), json!(["application", "application"]));
    assert_eq!(places(&Report::of(&lab, "rec --not-own libstore.so.1")), NAMED);
}

#[test]
fn a_program_that_is_only_a_main_around_its_library_is_named_by_that() {
    let lab = Lab::default();
    let library = build_store(&lab, "-g0");
    lab.run(&format!(
        "echo 'void store_open(void); int main(void) {{ store_open(); return 0; }}' | cc -xc - -xnone {library} -o bare \
         -Wl,-rpath,$LAB/apps/Store/1.2/lib"
    ));
    let report = trace(&lab, "-- ./bare");
    assert_eq!(
        json!([report.site("store_open")["owner"], report.site("store_open")["user_frame"]]),
        json!(["library", 0])
    );
}

/// Checks the leak of `sea_ice::melt`, which runs 50 times.
#[track_caller]
pub fn assert_melts(lab: &Lab, program: &str, place: &str) {
    for name in ["Sea_Ice::melt", "melt"] {
        let report = trace(lab, &format!("--iteration {name} -- ./{program}"));
        assert_eq!(json!([report.main()[0]["iterations"], places(&report)]), json!([50, [place]]), "{name}");
        assert_eq!(report.leaks_of("heap")[0]["owner"], "application");
    }
}

#[test]
fn vendors_fortran_is_spelled_as_its_programmer_would() {
    let lab = Lab::default();
    for (melt, allocate, more) in [
        ("sea_ice_mp_melt_", "for_alloc_allocatable", ""),
        ("_QMsea_icePmelt", "_FortranAPointerAllocate", ""),
        ("sea_ice_melt_", "pgf90_ptr_alloc04a_i8", "-DEMPTY_MODULE"),
        ("melt$sea_ice_", "__ALLOCATE", ""),
    ] {
        let symbols = format!("-DMELT='\"{melt}\"' -DALLOCATE='\"{allocate}\"' {more}");
        lab.build_with("cc", "vendors.c", "runtime.o", &format!("{symbols} -DRUNTIME -c -g0"));
        lab.build_with("cc", "vendors.c", "thaw", &format!("{symbols} runtime.o"));
        assert_melts(&lab, "thaw", "sea_ice::melt vendors.c:11");
    }
}
