#!/bin/sh
# Prints the checksums of the compiled probes and of all that they are built from.
set -eu
cd "$(dirname "$0")/../.."
find tracer-ebpf/Cargo.toml tracer-ebpf/Cargo.lock tracer-ebpf/src tracer-common/src tracer-user/probes/probes.o -type f |
    LC_ALL=C sort | xargs sha256sum
