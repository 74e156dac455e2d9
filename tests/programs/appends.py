"""Twenty arrays gain 800 bytes a step, and each is copied whole to do so. Every step is slower than the last."""
import numpy as np

histories = [np.empty(0) for _ in range(20)]
for step in range(1200):
    row = np.full(100, float(step))
    for index, history in enumerate(histories):
        histories[index] = np.append(history, row)
