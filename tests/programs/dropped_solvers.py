"""On several ranks, PETSc destroys what a step drops only at exit, which then takes long. `collect` does it each step."""
import sys
import time

from petsc4py import PETSc

for _ in range(300):
    matrix = PETSc.Mat().createAIJ([2000, 2000], nnz=3)
    for row in range(*matrix.getOwnershipRange()):
        matrix[row, row] = 2
    matrix.assemble()
    solution, load = matrix.createVecs()
    load.set(1)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.solve(load, solution)
    time.sleep(0.001)
    if sys.argv[1:] == ["collect"]:
        PETSc.garbage_cleanup()
