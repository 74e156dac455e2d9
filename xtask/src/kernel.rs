//! Traces programs under Debian 12's own kernel, 6.1, which has no uprobe-multi links and an older verifier.

use std::fs;

use anyhow::{Context as _, Result, ensure};

use crate::setup;
use crate::shell::{cache, command, fresh_directory, output, run as run_command};

/// What `guest-init.sh` prints if all its checks hold.
const PASSED: &str = "all kernel checks passed";
/// What it traces, and how each is built.
const PROGRAMS: [(&str, &str); 4] = [
    ("shapes", "cc tests/programs/shapes.c"),
    ("new_and_delete", "c++ tests/programs/new_and_delete.cpp"),
    ("odd_calls", "cc tests/programs/odd_calls.c"),
    ("odd_calls_with_frame_pointers", "cc -fno-omit-frame-pointer tests/programs/odd_calls.c"),
];

pub fn run() -> Result<()> {
    setup::packages("gcc g++ qemu-system-x86 busybox-static cpio python3")?;
    run_command(&mut command("cargo build --release --locked"))?;
    let kernel = cache("debian-kernel")?;
    if !kernel.join("vmlinuz").exists() {
        fs::create_dir_all(&kernel)?;
        let depends = output(&mut command("apt-cache depends linux-image-amd64")).unwrap_or_default();
        let package = depends
            .split_whitespace()
            .find(|word| word.starts_with("linux-image-6.1."))
            .context("apt has no Linux 6.1: this needs Debian 12")?;
        let unpack = format!(
            "apt-get download {package} && dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards './boot/vmlinuz-*' > image && mv image vmlinuz && rm ./*.deb"
        );
        run_command(command("sh -c").arg(unpack).current_dir(&kernel))?;
    }

    let root = fresh_directory("target/kernel/root")?;
    for (program, build) in PROGRAMS {
        run_command(command(build).args(["-O2", "-g", "-pthread", "-o"]).arg(root.join(program)))?;
    }
    run_command(command("install -D /bin/busybox target/release/leakrank -t").arg(root.join("bin")))?;
    run_command(command("install xtask/guest-init.sh").arg(root.join("init")))?;
    run_command(command("cp -rL --parents /usr/bin/python3 /usr/lib/python3.11/encodings -t").arg(&root))?;
    let pack = "ldd bin/leakrank new_and_delete usr/bin/python3 | grep -oE '/(usr/)?lib[^ ]*' | sort -u | xargs cp -L --parents -t . && find . | cpio --quiet -o -H newc > ../initrd";
    run_command(command("sh -c").arg(pack).current_dir(&root))?;

    let mut boot = command(
        "timeout 900 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2048 -nic none -display none -no-reboot -serial file:target/kernel/console",
    );
    run_command(
        boot.args(["-initrd", "target/kernel/initrd", "-append", "console=ttyS0 quiet panic=-1", "-kernel"])
            .arg(kernel.join("vmlinuz")),
    )?;
    let console = String::from_utf8_lossy(&fs::read("target/kernel/console")?).into_owned();
    println!("{console}");
    ensure!(console.contains(PASSED), "the checks under Linux 6.1 failed");
    Ok(())
}
