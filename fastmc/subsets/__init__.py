"""Distributions over the subsets of n items, with p(S) proportional to exp F(S), and their samplers."""

from fastmc.subsets.base import SetModel
from fastmc.subsets.determinants import LogDet
from fastmc.subsets.functions import FLID, ConcaveOfModular, Coverage, FacilityLocation, GraphCut, Modular, SetFunction
from fastmc.subsets.gibbs import Gibbs
from fastmc.subsets.greedy import Maximum, maximize
from fastmc.subsets.mixing import MixingBound, mixing_bound
from fastmc.subsets.particles import smc
from fastmc.subsets.selection import VariableSelection
from fastmc.subsets.spectral import Spectral

__all__ = [
    "FLID",
    "ConcaveOfModular",
    "Coverage",
    "FacilityLocation",
    "Gibbs",
    "GraphCut",
    "LogDet",
    "Maximum",
    "MixingBound",
    "Modular",
    "SetFunction",
    "SetModel",
    "Spectral",
    "VariableSelection",
    "maximize",
    "mixing_bound",
    "smc",
]
