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

leakrank doctor
for engine in ebpf preload; do
    leakrank run -q --engine $engine -o /tmp/$engine --iteration step -- /shapes 200
    expect /tmp/$engine leak steady
    expect /tmp/$engine pool early_pool
    # The C++ library has no frame pointers.
    leakrank run -q --engine $engine -o /tmp/$engine-new --iteration Solver::advance -- /new_and_delete
    expect /tmp/$engine-new leak leaks_an_int
done
echo "all kernel checks $result"
poweroff -f
