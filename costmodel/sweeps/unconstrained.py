"""Pricing a structure without the study's constraints, for searches and samples that apply them later."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, call, name
from costmodel.programs.job import Detail
from costmodel.studies.study import Formula
from costmodel.sweeps.pricing import Pricing, Results
from costmodel.sweeps.sweeper import Sweeper
from costmodel.workloads.structures import Key


class Unconstrained:
    """One structure, priced for `formulas`. The time is infinite only where the design cannot work.

    That includes a point where an expression takes a setting out of its range.
    """

    def __init__(self, sweeper: Sweeper, key: Key, formulas: Iterable[Expr]) -> None:
        study, self.choice = sweeper.study, sweeper.choice(key)
        self.design = design = self.choice.design
        guards = []
        for setting, allowed in design.ranges.items():
            expr = design.definitions.get(setting)
            if expr and expr.op != "number" and (expr.op != "name" or setting in study.places):
                value = name(setting)
                inside = call("and", call(">=", value, allowed.least), call("<=", value, allowed.most))
                guards.append(Formula(f"that {setting} is in range", inside))
        self.pricing = Pricing(replace(study, constraints=tuple(guards)), self.choice)
        self._detail = self.pricing.detail_for(formulas)

    def price(self, values: Mapping[str, Any], detail: Detail = Detail.TIME) -> Results:
        return self.pricing.price(values, max(detail, self._detail))


def indexed(values: Mapping[str, Any], index: Any) -> dict[str, Any]:
    """Each column of numbers or labels, indexed. A single value stays as it is."""

    def at(array: Any) -> Any:
        return array[index] if np.ndim(array) else array

    return {
        key: Labels(at(v.codes), v.names) if isinstance(v, Labels) else at(v) for key, v in values.items()
    }
