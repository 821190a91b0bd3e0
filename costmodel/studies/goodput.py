"""The share of a training run's time that failures and checkpoints leave for useful steps.

The job fails at random, once in M = mtbf / gpus on average. It saves a checkpoint in C after each T of work.
After a failure it restarts in R, and loses what it did since the last one. Then T of work is expected to take

    M exp(R / M) (exp((T + C) / M) - 1)

(Daly, "A higher order estimate of the optimum checkpoint interval for restart dumps", 2006).
"""

from __future__ import annotations

from costmodel.inputs.expressions import Expr, call, name

MTBF, CHECKPOINT, RESTART, TOKENS = (f"training.{key}" for key in ("mtbf", "checkpoint", "restart", "tokens"))

_JOB_MTBF = name(MTBF) / name("training.gpus")
_HOPELESS = 1000  # So many failures a step leave no goodput. An infeasible step, which never ends, has none.


def best_interval() -> Expr:
    """Daly's T, which starts as Young's sqrt(2 C M). It is M where C is over 2 M, and at least one step."""
    ratio = name(CHECKPOINT) / (2 * _JOB_MTBF)
    root = call("sqrt", call("min", ratio, 1))
    series = 2 * _JOB_MTBF * root * (1 - root / 3) * (1 - root / 3)
    return call("max", series, _JOB_MTBF * call(">=", ratio, 1), name("time_s"))


def goodput() -> Expr:
    work = call("min", best_interval() / _JOB_MTBF, _HOPELESS)  # In units of M, as x is.
    x = work + name(CHECKPOINT) / _JOB_MTBF
    # For a tiny x, rounding spoils exp(x) - 1, which lies between x and x exp(x).
    failures = call("min", call("max", call("exp", x) - 1, x), x * call("exp", x))
    return work / (call("exp", name(RESTART) / _JOB_MTBF) * failures)
