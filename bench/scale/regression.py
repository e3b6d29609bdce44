"""Regressions on copies of public tables, each copy with groups of its own."""

import pandas as pd

import fastmc as mc
from bench.peers.regression import MODELS, table


def fitting(name, groups, factor, **options):
    rows = table(name).dropna()
    copies = [rows.assign(**{group: rows[group] + 10_000 * k for group in groups}) for k in range(factor)]
    rows, (_, formula, family, _) = pd.concat(copies, ignore_index=True), MODELS[name]
    return lambda: mc.regress(formula, rows, family, threads=1, rng=0, **options)


def scoring(factor):
    fit = fitting("Contraception", ["district"], factor, chains=1)()
    return lambda: (fit.predict(threads=1), fit.loo(threads=1))


CASES = {
    "Titanic, 1,046 to 10,460 rows": lambda factor: fitting("TitanicSurvival", [], factor),
    "Contraception, 60 to 600 districts": lambda factor: fitting("Contraception", ["district"], factor),
    "Its predictions and LOO, 1,934 to 19,340 rows": scoring,
    "InstEval, 10 + 10 iterations, 73,421 to 734,210 rows": lambda factor: fitting(
        "InstEval", ["s", "d"], factor, chains=1, warmup=10, draws=10
    ),
}
