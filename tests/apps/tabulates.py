"""Sums the groups of a table with pandas. Usage: tabulates.py STEPS [leak]

With "leak" it keeps each step's table."""
import sys

import numpy as np
import pandas as pd

random = np.random.default_rng(1)
tables = []
for _ in range(int(sys.argv[1])):
    table = pd.DataFrame({"group": random.integers(50, size=4000), "value": random.random(4000)})
    table.groupby("group").agg(["sum", "std"])
    if "leak" in sys.argv:
        tables.append(table)
