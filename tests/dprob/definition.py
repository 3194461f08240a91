"""D-probabilities by their definition, with dense matrices, and tables to try them on."""

import numpy as np
import pandas as pd

ROWS = 60


def random_table(seed, predictors=3, rows=ROWS):
    """Correlated predictors in unlike units, and a response that is partly curved."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, predictors)) + 0.7 * rng.normal(size=(rows, 1))
    y = 2 + x[:, 0] + np.sin(x[:, -1]) + 0.5 * rng.normal(size=rows)
    units = 10 ** rng.uniform(-1, 1, predictors)
    return pd.DataFrame(units * (x + 1)).add_prefix("x").assign(y=y)


def with_intercept(table, names):
    return np.column_stack([np.ones(len(table)), table[list(names)]])


class Definition:
    def __init__(self, table, tau2, lambda2, center=True, a=0, b=0, jitter=0, g=None):
        self.x = table.drop(columns="y")
        self.tau2, self.lambda2, self.b, self.n = tau2, np.asarray(lambda2), b, len(table)
        self.origin = table["y"].mean() if center else 0
        self.y, self.s = table["y"].to_numpy() - self.origin, g / (g + 1) if g else 1
        self.q = self.kernel(self.x, self.x) + (1 + jitter) * np.eye(self.n)
        self.h = np.eye(self.n) - np.linalg.inv(self.q)
        self.alpha, self.beta = self.n / 2 + a, self.y @ np.linalg.solve(self.q, self.y) / 2 + b
        self.objective = self.alpha * np.log(self.beta) + np.linalg.slogdet(self.q)[1] / 2

    def kernel(self, left, right):
        width = self.x.max() - self.x.min()
        left, right = ((rows[self.x.columns] / width).to_numpy() for rows in (left, right))
        return self.tau2 * np.exp(-((left[:, None] - right) ** 2 / self.lambda2).sum(-1) / 2)

    def divergences(self, design):
        n, y, h, eye = self.n, self.y, self.h, np.eye(self.n)
        j = self.s * design @ np.linalg.pinv(design)
        d, beta = j @ y - h @ y, (y @ y - y @ j @ y) / 2 + self.b
        c1, c3 = self.alpha / beta, np.log(beta / self.beta)
        c2, inverse = c1 * self.beta / (self.alpha - 1), np.linalg.inv(eye + j)
        log_ratio = np.linalg.slogdet(eye + j)[1] - np.linalg.slogdet(eye + h)[1]
        first = c1 * d @ d + c2 * (n + np.trace(h)) + np.trace(j)
        second = c1 * d @ inverse @ d + c2 * np.trace(inverse @ (eye + h)) + log_ratio
        return (np.array([first, second]) / n + c3 - 1) / 2

    def predict(self, design, new_design):
        return self.origin + self.s * new_design @ np.linalg.pinv(design) @ self.y
