"""Rules that have no packaged peer, from their papers' formulas."""

import math

import torch


class PaperRule(torch.optim.Optimizer):
    def __init__(self, groups, lr, **hyperparameters):
        super().__init__(groups, {"lr": lr})
        self.__dict__.update(hyperparameters)

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                state["t"] = state.get("t", 0) + 1
                p -= group["lr"] * (self.direction(p.grad, state, state["t"]) + group["weight_decay"] * p)


def follow(state, name, value, beta):
    state[name] = beta * state.get(name, 0) + (1 - beta) * value
    return state[name]


class AdEMAMix(PaperRule):
    beta3, alpha, warmup = 0.9999, 5, 0

    def direction(self, g, state, t):
        alpha, beta3 = self.alpha, self.beta3
        if self.warmup:
            start, end, done = math.log(0.9), math.log(beta3), min(1, t / self.warmup)
            alpha, beta3 = done * alpha, math.exp(start * end / ((1 - done) * end + done * start))
        mixed = follow(state, "m1", g, 0.9) / (1 - 0.9**t) + alpha * follow(state, "m2", g, beta3)
        return mixed / ((follow(state, "v", g * g, 0.999) / (1 - 0.999**t)).sqrt() + 1e-8)


class Soap(PaperRule):
    """Algorithms 3 and 4, with an eigenvector in each column. Both bases start as the identity."""

    every, max_side, beta = 10, 1024, 0.95

    def direction(self, g, state, t):
        matrix = g if g.ndim == 2 else g[:, None]
        left, right = state.setdefault("bases", [torch.eye(side).double() for side in matrix.shape])
        mean = left.T @ follow(state, "m", matrix, self.beta) @ right / (1 - self.beta**t)
        square = follow(state, "v", (left.T @ matrix @ right) ** 2, self.beta) / (1 - self.beta**t)
        for side, outer in enumerate([matrix @ matrix.T, matrix.T @ matrix]):
            covariance = follow(state, side, outer, self.beta)
            if g.ndim == 2 and len(outer) <= self.max_side and (t - 1) % self.every == 0:
                shifted = covariance / covariance.trace() + 1e-4 * torch.eye(len(outer))
                state["bases"][side] = torch.linalg.qr(shifted @ state["bases"][side]).Q
        return (left @ (mean / (square.sqrt() + 1e-8)) @ right.T).view(g.shape)
