"""Fuzz formulas: `python -m tests.fuzz.formula -max_total_time=600`, with any of libFuzzer's options.

Any text must be refused with a ValueError or a TypeError, or give columns that its saved form gives again.
"""

import json

import numpy as np
import pandas as pd

from tests.fuzz.engine import fuzz

TABLE = pd.DataFrame(
    {
        "y": np.sin(np.arange(12)),
        "x": np.arange(12) / 2,
        "k": np.arange(12) % 3,
        "f": list("abc") * 4,
        "g": pd.Categorical(list("uuvvww") * 2, ordered=True),
        "b": np.arange(12) < 5,
        "t": pd.date_range("2020-01-01", periods=12),
        "net pay": np.arange(12.0) ** 2,
    }
)
# Bytes from 128 stand for these, so that one mutation can add a whole word.
WORDS = [
    *("C(", "I(", "Q(", "s(", "offset(", "log(", "poly(", "bs(", "cr(", "cc(", "scale(", "center(", "np.where("),
    *("np.clip(", "np.quantile(", "Treatment(", "contr.poly(", "Sum", "Helmert", "np.inf", ".mean()", ".std()"),
    *(".isin([", "df=", "k=", "by=", "knots=", "degree=", "levels=", "raw=", "%in%", "**", "||", "==", " in ", " not "),
    *(" and ", "None", "True", "1e308", "'a'", "`net pay`", "(1|g)", "(x|f)", "x", "k", "f", "g", "b", "t", "+", ")"),
    *("\u00e9", "\uff58", "\u200b"),
]


def check(data):
    from fastmc.regression.encoding import Encoder
    from fastmc.regression.formula import parse_formula
    from fastmc.regression.storage import encoder_header, read_encoder
    from fastmc.regression.tables import Table

    text = "".join(chr(byte) if byte < 128 else WORDS[byte % len(WORDS)] for byte in data)
    table = Table("table", TABLE)
    try:
        encoder = Encoder(parse_formula(text if "~" in text else f"y ~ {text}", table))
        for expression in encoder.expressions.values():
            expression.borrow({}, table)
        if encoder.unportable:  # it may be any Python, which must not be run
            return
        fitted = encoder.learn({name: table[name] for name in encoder.columns}, table.index)
    except (ValueError, TypeError):
        return
    complete, again = read_encoder(json.loads(json.dumps(encoder_header(encoder))), 2).encode(table)
    assert complete.all(), text
    np.testing.assert_allclose(again.X, fitted.X, rtol=1e-6, atol=1e-9, err_msg=text)
    assert [term.label for term in again.groups] == [term.label for term in fitted.groups], text


if __name__ == "__main__":
    fuzz(check, "fastmc.regression")
