"""The result of sampling sets."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmc._common.checks import check_choice
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.diagnostics.binary import describe_indicators
from fastmc.diagnostics.chains import MIN_DRAWS, chain_columns
from fastmc.results import plots
from fastmc.results.base import Arrays, Header, shared_fields
from fastmc.results.posterior import Posterior
from fastmc.results.problems import MAX_R_HAT, MIN_ESS, name_some

# Items are many and often rare, so they are judged by their error in probability. By R-hat and ESS alone,
# some item would fail in almost every good run.
MAX_ITEM_R_HAT = 1.05
MAX_ITEM_ERROR = 0.5 / MIN_ESS**0.5
_MIN_ITEM_GAP = 0.1
_MAX_BARS = 40


class SetPosterior(Posterior):
    """Sets drawn from several chains. ``draws`` holds them as masks, and `sets` as lists of indices.

    Attributes
    ----------
    inclusion : array of shape (n,)
        The probability of each item: exact from `Spectral`, Rao-Blackwellised from `Gibbs`, and the share
        of draws from `Gibbs` at a fixed size. The summary's "mean" and "mcse" are those of the plain share.
    independent : bool
        Whether the draws are independent, so that mixing is not in question.

    The other attributes are those of `Posterior`.
    """

    kind: ClassVar[str] = "set_posterior"

    def __init__(
        self,
        draws: np.ndarray,
        variables: Sequence[Variable],
        method: str,
        *,
        inclusion: FloatArray,
        independent: bool,
        stats: Mapping[str, np.ndarray],
        exact: bool = True,
        problems: Sequence[str] = (),
    ) -> None:
        super().__init__(draws, variables, method, exact=exact, stats=stats, problems=problems)
        self.inclusion, self.independent = inclusion, independent

    def sets(self) -> list[np.ndarray]:
        """Every draw as an ascending array of indices, one chain after another."""
        return [np.flatnonzero(mask) for chain in self.draws for mask in chain]

    def _title(self) -> str:
        n_chains, n_draws, n_items = self.draws.shape
        return f"{self.method}, {n_chains} chains x {n_draws} subsets of {n_items} items"

    @cached_property
    def _columns(self) -> dict[str, FloatArray]:
        return {"inclusion": self.inclusion} | describe_indicators(self.draws, self.independent)

    def mixing_problems(self) -> list[str]:
        """The problems that the items, the size of the set and F show. An item that never changes is none."""
        if self.independent:
            return []
        n_draws = self.draws.shape[1]
        if n_draws < MIN_DRAWS:
            return super().mixing_problems()
        half = n_draws // 2
        shares = np.concatenate([self.draws[:, :half].mean(axis=1), self.draws[:, -half:].mean(axis=1)])
        gaps, items, overall = np.ptp(shares, axis=0), self._columns, self._describe_size_and_value()
        names = [*self.names, "size", "lp"]
        apart = np.append((items["r_hat"] > MAX_ITEM_R_HAT) & (gaps > _MIN_ITEM_GAP), overall["r_hat"] > MAX_R_HAT)
        vague = np.append(items["mcse"] > MAX_ITEM_ERROR, overall["ess_bulk"] < MIN_ESS)
        problems = []
        if apart.any():
            problems.append(
                f"The chains disagree about {name_some(names, apart)}; their estimates of an item's probability "
                f"differ by up to {gaps.max():.2f}. Run longer. If that does not help, single moves cannot cross "
                "between the modes: use fastmc.subsets.smc."
            )
        if vague.any():
            problems.append(
                f"The effective sample size is too small for {name_some(names, vague)}; probabilities have "
                f"standard errors of up to {np.nanmax(items['mcse'], initial=0):.2g}. Use thin=, min_ess= or "
                "extend() to run longer, or compare with fastmc.subsets.smc."
            )
        return problems

    def _describe_size_and_value(self) -> dict[str, FloatArray]:
        """These show a slow drift that is spread too thinly over the items to show in any one."""
        # As whole numbers, so that neither rounding error nor a constant F looks like a stuck chain.
        values = self.stats["lp"]
        rounded = np.rint((values - values.max()) / max(1e-6, 1e-11 * np.abs(values).max()))
        return chain_columns(np.stack([self.stats["size"], rounded.astype(np.int64)], axis=2))

    def plot(self, names: str | Sequence[str] | None = None, kind: str | None = None) -> Any:
        """Draw the result, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            The items to show; by default the 40 most probable.
        kind : {"inclusion", "trace"}, optional
            Each item's probability with every chain's own estimate, beside the sizes of the sets (the
            default); or traces of the named items, and without names of the size and F.
        """
        chosen = plots.choose(self.variables, names)
        if check_choice("kind", kind or "inclusion", ["inclusion", "trace"]) == "inclusion":
            if names is None or len(chosen) > plots.MAX_LABELLED:
                chosen = chosen[np.argsort(-self.inclusion[chosen], kind="stable")[:_MAX_BARS]]
            return self._inclusion_plot(chosen)
        if names is not None:
            return plots.plot_chains(self.draws[:, :, chosen], self.summary(), chosen, "trace")
        shown = [name for name in ("size", "lp") if name in self.stats]
        return plots.trace_plot(np.stack([self.stats[name] for name in shown], 2, dtype=float), shown, self._title())

    def _inclusion_plot(self, chosen: np.ndarray) -> Any:
        height, rows = max(3, 1.3 + 0.2 * len(chosen)), np.arange(len(chosen))
        figure, (bars, sizes) = plots.pyplot().subplots(
            1, 2, figsize=(10, height), layout="constrained", width_ratios=[2, 1]
        )
        bars.barh(rows, self.inclusion[chosen], color="0.8")
        least, most = self.stats["size"].min(), self.stats["size"].max()
        edges = np.arange(least - 1.5, most + 2)
        for masks, counts in zip(self.draws, self.stats["size"], strict=True):
            bars.plot(masks[:, chosen].mean(axis=0), rows, "|", markeredgewidth=1.5, clip_on=False)
            sizes.hist(counts, edges, density=True, histtype="step")
        bars.set_yticks(rows, [plots.shorten(self.names[item]) for item in chosen], **plots.PLAIN_TEXT)
        bars.set(xlim=(0, None), ylim=(len(rows) - 0.3, -0.7), xlabel="probability of inclusion; a mark for each chain")
        sizes.set(xlabel="size of the set, by chain", yticks=[])
        sizes.locator_params(axis="x", integer=True)
        figure.suptitle(self._title(), **plots.PLAIN_TEXT)
        return figure

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header, arrays = super().to_archive()
        return header | {"independent": self.independent}, arrays | {"inclusion": self.inclusion}

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        own = {"inclusion": arrays["inclusion"], "independent": header["independent"]}
        return cls(arrays["draws"], **own, **shared_fields(header, arrays))
