"""An encoder in the header of a saved file."""

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from fastmc.regression.encoding import Encoder
from fastmc.regression.expressions import Expression
from fastmc.regression.formula import Formula, Term

_AS_THEY_ARE = ("kinds", "group_levels", "names", "obstacle")
_NEWER = ("large", "cells", "origins")  # than format 1


def encoder_header(encoder: Encoder) -> dict[str, Any]:
    formula = encoder.formula
    parts = {
        "text": formula.text,
        "response": formula.response.text,
        "intercept": formula.intercept,
        "terms": list(map(_texts, formula.fixed)),
        "offsets": [offset.text for offset in formula.offsets],
        "groupings": [[part.text for part in term.group] for term in formula.groupings],
        "varying": [[list(map(_texts, term.varying)), term.is_correlated] for term in formula.groupings],
        "smooths": [[_texts(term), term.n_knots] for term in formula.smooths],
    }
    states = {text: _to_json(state) for text, state in encoder.states.items() if text not in encoder.unportable}
    learnt = {name: getattr(encoder, name) for name in (*_AS_THEY_ARE, "levels", "declared", "columns", *_NEWER)}
    return {"formula": parts, "states": states, "curves": _to_json(encoder.curves), **learnt}


def _texts(term: Term) -> list[str]:
    return [factor.text for factor in term.factors]


def read_encoder(header: Mapping[str, Any], version: int) -> Encoder:
    """Nothing is evaluated here, and whether it may be is decided anew, not read from the file."""
    parts, columns = header["formula"], set(header["columns"])

    def read(*texts: str) -> tuple[Expression, ...]:
        return tuple(Expression(text, columns) for text in texts)

    terms = [Term()] * bool(parts["intercept"]) + [Term(read(*texts)) for texts in parts["terms"]]
    terms += [Term(read(text), is_offset=True) for text in parts["offsets"]]
    blocks: Any = chain(parts.get("varying", ()), repeat(([[]], True)))  # format 1 has intercepts alone
    for texts, (varying, is_correlated) in zip(parts["groupings"], blocks, strict=False):
        own = tuple(Term(read(*factors)) for factors in varying)
        terms.append(Term(group=read(*texts), varying=own, is_correlated=is_correlated))
    terms += [Term(read(*texts), n_knots=n_knots) for texts, n_knots in parts.get("smooths", ())]
    encoder = Encoder(Formula(parts["text"], read(parts["response"])[0], terms))
    for name in (*_AS_THEY_ARE, *(name for name in _NEWER if name in header)):
        setattr(encoder, name, header[name])
    encoder.curves = _from_json(header.get("curves", []))
    encoder.levels = {read(text)[0].text: levels for text, levels in header["levels"].items()}
    encoder.states |= {read(text)[0].text: _from_json(state) for text, state in header["states"].items()}
    encoder.declared = list(encoder.expressions) if version == 1 else header["declared"]
    if version == 1:  # these fits took the sum of two conditions to be their union, and every label as it was
        for state in encoder.states.values():
            state["sums_are_unions"] = True
    if encoder.unportable:
        encoder.obstacle = (
            f"{encoder.unportable[0]!r} uses more than columns and known transforms, and code from a file is "
            "never run. Compute it as a column, and fit again."
        )
    return encoder


def _to_json(state: Any) -> Any:
    """A state holds arrays, times, and dicts with integer keys."""
    if isinstance(state, dict):
        return {"items": [[key, _to_json(value)] for key, value in state.items()]}
    if isinstance(state, np.ndarray):
        return {"array": state.tolist()}
    if isinstance(state, pd.Timestamp | pd.Timedelta):
        return {type(state).__name__: state.isoformat()}
    if isinstance(state, list | tuple):
        return [_to_json(value) for value in state]
    return state.item() if isinstance(state, np.generic) else state


def _from_json(saved: Any) -> Any:
    match saved:
        case {"items": items}:
            return {key: _from_json(value) for key, value in items}
        case {"array": values}:
            return np.array(values, float)
        case {"Timestamp": text}:
            return pd.Timestamp(text)
        case {"Timedelta": text}:
            return pd.Timedelta(text)
        case list():
            return list(map(_from_json, saved))
    return saved
