"""Relaxes a small grid with temporaries, as numpy is usually written. Usage: numpy_loop.py STEPS"""
import sys

import numpy as np


def relax(grid):
    inner = 0.25 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])
    change = np.abs(inner - grid[1:-1, 1:-1]).max()
    grid[1:-1, 1:-1] = inner
    return change


plate = np.zeros((32, 32))
plate[0] = 1
for _ in range(int(sys.argv[1])):
    relax(plate)
