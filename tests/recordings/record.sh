#!/bin/bash
# Makes the kept recordings of one format version, each beside the report and the series that its own leakrank gives.
# Usage, as root: unshare -mu bash record.sh LEAKRANK NEW_DIRECTORY
set -euo pipefail
leakrank=$(realpath "$1")
mkdir "$2"
kept=$(realpath "$2")
programs=$(realpath "$(dirname "$0")/../programs")

# The recordings hold the host's name and the programs' paths, so both are made neutral.
hostname node1
mount -t tmpfs none /srv
cd /srv
cp "$programs"/{common.h,every_kind.c,shapes.c,long_running.c,odd_calls.c,loops.c,losses.c,python_cases.py} .
mpicc.mpich -O2 -g -pthread every_kind.c -o every_kind
for program in shapes long_running odd_calls loops losses; do cc -O2 -g -pthread $program.c -o $program; done
export HOME=/srv UCX_TLS=self,sm HYDRA_IFACE=lo

"$leakrank" run -q -o "$kept/mpi-tracked" --engine ebpf --track mpi-handles,threads,mmap --iteration step -- \
    mpirun.mpich -np 2 ./every_kind
"$leakrank" run -q -o "$kept/preload-time" --engine preload -- ./shapes 600 2500
"$leakrank" run -q -o "$kept/sampled" --sample 16KiB --iteration step -- ./shapes 20000
"$leakrank" run -q -o "$kept/odd-calls" --engine preload --max-sites 30 --iteration no_such_step -- ./odd_calls
"$leakrank" run -q -o "$kept/found-phases" --engine ebpf -- ./loops phases
"$leakrank" run -q -o "$kept/seldom-named" --engine preload --iteration steps -- ./loops plain
"$leakrank" run -q -o "$kept/idle" --engine preload -- ./loops idle
"$leakrank" run -q -o "$kept/scanned" --engine preload --iteration step -- ./losses beneath 40
"$leakrank" run -q -o "$kept/python" --engine preload --iteration step -- /usr/bin/python3 -S python_cases.py small_objects 200
"$leakrank" run -q -o "$kept/job-killed" --engine ebpf --iteration step -- ./long_running kill || [ $? = 137 ]

./long_running &
job=$!
sleep 0.5
"$leakrank" attach -q -o "$kept/attached" --iteration step --pid $job --duration 1s
kill -HUP $job

# The tracer and the job die together, as when a batch system ends them.
timeout -s KILL 2.5 "$leakrank" run -q -o "$kept/tracer-killed" --engine preload --iteration step -- ./long_running ||
    [ $? = 137 ]

for recording in "$kept"/*; do
    "$leakrank" report "$recording" --format json | gzip -9n > "$recording.json.gz"
    "$leakrank" export "$recording" --format csv | gzip -9n > "$recording.csv.gz"
done
chmod -R a+rX "$kept"
