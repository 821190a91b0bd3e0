"""The terms that times are sums of, and their derivatives, for all cases in one pass of one tape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from costmodel.inputs.expressions import Expr, number
from costmodel.jobs.design import Design
from costmodel.machines.numbers import A_VARIABLE
from costmodel.model.kernels.points import Points
from costmodel.model.kernels.tape import Tape
from schedules.arrays import Floats, Ints

_COUNTS = ("n_ranks", "n_nodes", "itemsize")  # Apart from the size, the designs differ only in these.
_STEP = 1e-7


class Terms:
    """There is a row for each term and each set of counts. A term that depends on the size is left at zero.

    `names` has all that each term depends on, and `variables` are the given ones that some term uses.
    """

    def __init__(self, terms: Iterable[Expr], designs: Sequence[Design], variables: Sequence[str]) -> None:
        definitions = designs[0].definitions

        def names(expr: Expr) -> set[str]:
            return set(expr.names).union(*(names(definitions[name]) for name in expr.names))

        self.names = {term: names(term) for term in dict.fromkeys(terms)}
        used = set().union(*self.names.values())
        self.variables = [variable for variable in variables if variable in used]
        self._places = {term: place for place, term in enumerate(self.names)}
        self._counts = list(dict.fromkeys(map(_counts, designs)))
        self.n_rows = len(self.names) * len(self._counts)
        self._tape = Tape(definitions, dict.fromkeys((*self.variables, *_COUNTS), A_VARIABLE), frozenset())
        self._results = tuple(
            self._tape.write(number(0) if "size" in n else t) for t, n in self.names.items()
        )

        uses = np.array([[v in found for v in self.variables] for found in self.names.values()], bool)
        self._entries = np.nonzero(uses.repeat(len(self._counts), axis=0))
        # Variables that never meet in a term are nudged in the same column, so a few columns do for all.
        self._columns = np.zeros(len(self.variables), int)
        for k in range(len(self.variables)):
            taken = self._columns[uses[uses[:, k]].any(axis=0)]
            self._columns[k] = np.setdiff1d(np.arange(1, len(taken) + 1), taken)[0]
        width = self._columns.max(initial=0) + 1
        self._nudges = np.tile(_STEP * np.eye(width)[self._columns], len(self._counts))
        self._given = dict(zip(_COUNTS, np.array(self._counts).T.repeat(width, axis=1), strict=True))

    def rows(self, terms: Iterable[Expr], design: Design) -> Ints:
        places = np.array([self._places[term] for term in terms])
        return places * len(self._counts) + self._counts.index(_counts(design))

    def values(self, logs: Floats) -> Floats:
        """The first column has the values at these logarithms of the variables. `slopes` uses the rest."""
        given = dict(zip(self.variables, np.exp(logs[:, None] + self._nudges), strict=True))
        return self._tape.play(Points(given | self._given), self._results).reshape(self.n_rows, -1)

    def slopes(self, values: Floats) -> sparse.csr_array:
        """The derivative of each row by the logarithm of each variable."""
        rows, variables = self._entries
        rises = values[rows, self._columns[variables]] - values[rows, 0]
        return sparse.csr_array((rises / _STEP, self._entries), (self.n_rows, len(self.variables)))


def _counts(design: Design) -> tuple[float, ...]:
    return tuple(float(design.definitions[name].value) for name in _COUNTS)
