#!/bin/busybox sh
# shellcheck shell=sh
# The first process of the virtual machine that `cargo xtask test --kernel` boots.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs dev /dev
result=passed

# expect RECORDING VERDICT FUNCTION: a site with that verdict has that function and main on its whole stack.
expect() {
    if leakrank report "$1" --format json | grep "^{\"id\":\"[0-9a-f]*\",\"kind\":\"[a-z]*\",\"verdict\":\"$2\"" |
        grep -q "\"function\":\"$3\".*\"function\":\"main\".*\"stack_complete\":true"; then
        echo "ok: $1: $3 is a $2"
    else
        echo "FAILED: $1: $3 is no $2"
        result=failed
    fi
}

# stacks RECORDING: for each site under main, its frames and how often it allocated.
stacks() {
    leakrank report "$1" --format json | grep '^{"id".*"function":"main"' |
        sed -E 's/.*"stack":(.*),"per_process".*("allocations":[0-9]+).*/\1 \2/' | sort
}

leakrank doctor
for engine in ebpf preload; do
    leakrank run -q --engine $engine -o /tmp/$engine --scan always --iteration step -- /shapes 200
    expect /tmp/$engine leak steady
    expect /tmp/$engine pool early_pool
    if leakrank report /tmp/$engine --format json | grep -q '"at_end":true'; then
        echo "ok: $engine: the job was scanned for pointers"
    else
        echo "FAILED: $engine: the job was not scanned for pointers"
        result=failed
    fi
    # The C++ library has no frame pointers.
    leakrank run -q --engine $engine -o /tmp/$engine-new --iteration Solver::advance -- /new_and_delete
    expect /tmp/$engine-new leak leaks_an_int
done
# An older verifier can drop branches of the walk that are needed. The preload engine's walk is not subject to it.
for program in new_and_delete odd_calls odd_calls_with_frame_pointers; do
    for engine in ebpf preload; do
        leakrank run -q --engine $engine --track threads,mmap -o /tmp/$program-$engine -- /$program
        stacks /tmp/$program-$engine > /tmp/$engine.txt
    done
    if [ -s /tmp/ebpf.txt ] && diff -U0 /tmp/preload.txt /tmp/ebpf.txt; then
        echo "ok: $program: both engines see the same $(wc -l < /tmp/ebpf.txt) stacks"
    else
        echo "FAILED: $program: the engines see different stacks"
        result=failed
    fi
done
printf 'kept = []\ndef step():\n    kept.append(bytes(999))\n    kept.append([0.5 + x for x in range(4000)])\nfor _ in range(40):\n    step()\n' > /tmp/run.py
for engine in ebpf preload; do
    PYTHONHOME=/usr leakrank run -q --engine $engine -o /tmp/python-$engine --iteration step -- /usr/bin/python3 -S /tmp/run.py
    leakrank report /tmp/python-$engine > /tmp/report
    if grep -q '40 iterations of step' /tmp/report && grep -q 'step (run.py:3)' /tmp/report && grep -q arenas /tmp/report; then
        echo "ok: $engine: Python's lines, calls and arenas are seen"
    else
        echo "FAILED: $engine: Python's lines, calls or arenas are missing"
        result=failed
    fi
done
echo "all kernel checks $result"
poweroff -f
