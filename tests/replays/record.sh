#!/bin/bash
# Makes the recordings of these tests anew, after `cargo xtask test` has set the machine up and built leakrank.
# Each is checked as it is made.
# Usage, as root on an idle machine: unshare -mu bash record.sh TEST...
# With LEAKRANK_REPLAYS=add, only those are made that are not yet kept.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The recordings hold the host's name and the programs' paths, so both are made neutral.
hostname node1
mount --bind . /srv
LEAKRANK=$PWD/target/release/leakrank LEAKRANK_REPOSITORY=/srv LEAKRANK_REPLAYS=${LEAKRANK_REPLAYS:-keep} \
    cargo test --release --workspace --exclude leakrank-fuzz --test end_to_end -- --test-threads=1 "$@"
