"""A loop of linear solves in petsc4py. Usage: solves.py STEPS clean|three"""
import sys
import time

from petsc4py import PETSc

ORDER = 2000
matrix = PETSc.Mat().createAIJ([ORDER, ORDER], nnz=3)
for row in range(*matrix.getOwnershipRange()):
    for column in range(max(row - 1, 0), min(row + 2, ORDER)):
        matrix[row, column] = 3 if column == row else -1
matrix.assemble()
solution, load = matrix.createVecs()
load.set(1)
solver = PETSc.KSP().create()
solver.setOperators(matrix)

history = []
for _ in range(int(sys.argv[1])):
    solver.solve(load, solution)
    solution.copy(load)
    load.normalize()
    if sys.argv[2] == "three":
        history.append(solution.array.copy())
        history.append(solution.array[:300].copy())
        history.append(solution.duplicate())
    time.sleep(0.003)
