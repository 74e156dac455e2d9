//! Builds the tarball and the Debian package.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use anyhow::{Context as _, Result};

use crate::setup;
use crate::shell::{command, fresh_directory, output, run as run_command};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// RHEL 8's.
const OLDEST_GLIBC: &str = "2.28";

pub fn run() -> Result<()> {
    setup::packages("binutils dpkg")?;
    let dist = fresh_directory("target/dist")?;
    let mut build = command("cargo build --release --locked --target x86_64-unknown-linux-gnu");
    match setup::conda("sysroot_linux-64", OLDEST_GLIBC, "x86_64-conda-linux-gnu/sysroot") {
        Ok(sysroot) => {
            // A linker of its own, and not flags, since the preload library's build takes none from outside.
            // This machine's libgcc_s needs a newer glibc, but it is the user's own that will be loaded.
            let (linker, root) = (dist.with_file_name("old-glibc-cc"), sysroot.display());
            fs::write(
                &linker,
                format!(
                    "#!/bin/sh\nexec cc --sysroot='{root}' -B'{root}/usr/lib64' -L'{root}/usr/lib64' -L'{root}/lib64' -Wl,--allow-shlib-undefined \"$@\"\n"
                ),
            )?;
            fs::set_permissions(&linker, fs::Permissions::from_mode(0o755))?;
            build.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", linker);
        }
        Err(error) => eprintln!("With no micromamba to fetch glibc {OLDEST_GLIBC}, this machine's is used ({error:#})"),
    }
    run_command(&mut build)?;

    let (binary, name) =
        ("target/x86_64-unknown-linux-gnu/release/leakrank", format!("leakrank-{VERSION}-x86_64-linux"));
    let (tree, package) = (dist.join(&name), dist.join("package"));
    run_command(command("install -D -s -t").arg(tree.join("bin")).arg(binary))?;
    run_command(command("install -D -m644 include/leakrank.h include/leakrank.f90 -t").arg(tree.join("include")))?;
    let papers = tree.join("share/doc/leakrank");
    run_command(
        command("install -D -m644 README.md LICENSE-MIT LICENSE-APACHE tracer-user/web/vendor/uPlot.LICENSE -t")
            .arg(&papers),
    )?;
    run_command(command("cp -r docs").arg(&papers))?;
    fs::write(papers.join("THIRD-PARTY-LICENSES"), licences()?)?;
    run_command(command(binary).arg("manuals").arg(tree.join("share")))?;
    run_command(command("tar --owner=0 --group=0 -czf").arg(format!("{name}.tar.gz")).arg(&name).current_dir(&dist))?;

    let glibc = newest_glibc(binary)?;
    fs::create_dir_all(package.join("DEBIAN"))?;
    fs::rename(&tree, package.join("usr"))?;
    run_command(command("gzip -9nr").arg(package.join("usr/share/man")))?;
    let control = format!(
        "Package: leakrank\nVersion: {VERSION}\nArchitecture: amd64\nSection: devel\nPriority: optional\nMaintainer: The leakrank project\n\
         Depends: libc6 (>= {glibc}), libgcc-s1\nDescription: tells the leaks of a native or MPI job from its pools\n \
         It records each rank's outstanding allocations with their stacks, and says\n which call sites grow with every iteration.\n"
    );
    fs::write(package.join("DEBIAN/control"), control)?;
    run_command(command("dpkg-deb --root-owner-group --build").arg(&package).arg(&dist))?;
    fs::remove_dir_all(package)?;
    eprintln!("The packages are in {}. They need glibc {glibc} or later.", dist.display());
    Ok(())
}

/// The newest version of glibc that the binary, or the library inside it, names.
fn newest_glibc(binary: &str) -> Result<String> {
    let names = output(command(r"grep -aoE GLIBC_2\.[0-9]+").arg(binary)).context("the binary names no glibc")?;
    Ok(format!(
        "2.{}",
        names.lines().filter_map(|name| name.rsplit('.').next()?.parse::<u32>().ok()).max().unwrap_or(0)
    ))
}

/// The licence of each crate that is linked in, with the texts that it ships.
fn licences() -> Result<String> {
    let crates = output(&mut command(
        "cargo tree --locked -p leakrank -p tracer-preload -e normal --prefix none --format {p}|{l}",
    ))
    .context("cargo tree failed")?;
    let crates: std::collections::BTreeSet<&str> =
        crates.lines().map(|line| line.trim_end_matches(" (*)")).filter(|line| !line.contains(" (/")).collect();
    let metadata =
        output(&mut command("cargo metadata --locked --format-version 1")).context("cargo metadata failed")?;
    let mut text = String::new();
    for line in crates {
        let (package, licence) = line.split_once('|').unwrap_or((line, ""));
        text.push_str(&format!("==== {package}: {licence}\n\n"));
        let manifest = format!("/{}/Cargo.toml", package.trim_end_matches(" (proc-macro)").replace(" v", "-"));
        let directory =
            metadata.split('"').find(|word| word.ends_with(&manifest)).map(|path| path.trim_end_matches("Cargo.toml"));
        for file in directory.and_then(|directory| fs::read_dir(directory).ok()).into_iter().flatten().flatten() {
            if ["LICEN", "COPYING", "NOTICE"]
                .iter()
                .any(|start| file.file_name().to_string_lossy().to_uppercase().starts_with(start))
            {
                text.push_str(&(fs::read_to_string(file.path()).unwrap_or_default() + "\n"));
            }
        }
    }
    Ok(text)
}
