"""Ways in which a script grows. It prints how much memory it gained over its loop."""
import sys
import time

import numpy as np

series = {name: np.empty(0) for name in "abcdefgh"}
rows = []


def arrays(step):
    for name, values in series.items():
        series[name] = np.append(values, np.full(400, step))


def tuples(step):
    rows.extend([(step + 0.5, column + 0.5) for column in range(600)])


def resident():
    with open("/proc/self/statm") as file:
        return 4096 * int(file.read().split()[1])


before = resident()
for count in range(500):
    globals()[sys.argv[1]](count)
    time.sleep(0.003)
print(resident() - before)
