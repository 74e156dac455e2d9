#!/bin/sh
# CalculiX: a bar of bricks that swings, by implicit dynamics.
set -eu
steps=$1
shift
awk -v steps="$steps" 'BEGIN {
    bricks = 12
    print "*NODE, NSET=NALL"
    for (i = 0; i <= bricks; i++)
        printf "%d,%d,0,0\n%d,%d,1,0\n%d,%d,1,1\n%d,%d,0,1\n", 4 * i + 1, i, 4 * i + 2, i, 4 * i + 3, i, 4 * i + 4, i
    print "*ELEMENT, TYPE=C3D8, ELSET=BAR"
    for (i = 0; i < bricks; i++) {
        printf "%d", i + 1
        for (corner = 1; corner <= 8; corner++) printf ",%d", 4 * i + corner
        print ""
    }
    print "*BOUNDARY\n1,1,3\n2,1,3\n3,1,3\n4,1,3"
    print "*MATERIAL, NAME=STEEL\n*ELASTIC\n210000,0.3\n*DENSITY\n7.8e-9\n*SOLID SECTION, ELSET=BAR, MATERIAL=STEEL"
    printf "*STEP, INC=1000000, NLGEOM\n*DYNAMIC, DIRECT\n1e-6,%g\n", steps * 1e-6
    printf "*CLOAD\n%d,2,5\n*NODE FILE, FREQUENCY=25\nU\n*END STEP\n", 4 * bricks + 4
}' > bar.inp
"$@" ccx bar >ccx.out
