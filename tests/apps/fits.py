"""Fits three of scikit-learn's models in each of two workers, again and again. Usage: fits.py STEPS"""
import multiprocessing
import sys

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC


def fit(seed):
    points = np.random.default_rng(seed).normal(size=(200, 8))
    labels = (points[:, 0] + points[:, 1] ** 2 > 1).astype(int)
    models = [RandomForestClassifier(5, random_state=0), SVC(), LogisticRegression(solver="liblinear")]
    return max(model.fit(points, labels).score(points, labels) for model in models)


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        for step in range(int(sys.argv[1])):
            pool.map(fit, [2 * step, 2 * step + 1])
