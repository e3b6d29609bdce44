"""Effective samples a second against Stan, on programs written for it and on the same models as Programs."""

import warnings
from functools import partial

import numpy as np

import fastmc as mc
from bench.harness import have
from bench.posteriors import CASES, FURTHER, NINE
from bench.races import MAX_DENSE, ROUNDS, conclude, ours, race

BRIEF = {"eight_schools": 99, "autoregression": 99}  # rounds, since a run of 50 ms is mostly noise


def against_stan(names):
    import stanli

    def stans(model, metric, seed):
        fit = model.sample(seed=seed, refresh=0, parallel_chains=1, metric=metric)
        return np.stack([fit.draws(name) for name in model.constrained_names], axis=2)

    imported, rewritten = [], []
    for name in names:
        case = CASES[name]
        model, program = mc.from_stan(case.stan_code(), case.data), mc.Program(case.function, **case.data)
        theirs = stanli.Model(stan_code=case.stan_code(), data=case.data, fast_math=True)
        metrics = ["diag_e", "dense_e"][: 1 + (model.dim <= MAX_DENSE)]
        samplers = {"fastmc": partial(ours, model), "Program": partial(ours, program)}
        ratios = race(
            name, samplers | {metric: partial(stans, theirs, metric) for metric in metrics}, BRIEF.get(name, ROUNDS)
        )
        imported.append(min(ratios[metric] for metric in metrics))
        rewritten.append(imported[-1] / ratios["Program"])
    conclude("from_stan", "stanli", imported, 3, 1.2)
    conclude("Programs", "stanli", rewritten, 10, 2)


def main():
    warnings.simplefilter("ignore", mc.ConvergenceWarning)
    if have("stanli"):
        against_stan([name for name in NINE + FURTHER if name != "student_t"])  # on which Stan takes many minutes
