"""Keeps a fit's log-likelihoods, and decides when it stops."""

import logging
import math
import sys
from collections import deque

log = logging.getLogger("fasthmm.hmmlearn")


class ConvergenceMonitor:
    """Keeps a fit's log-likelihoods, and decides when it stops.

    `history` has the log-likelihood before each M-step, and `iter` counts the iterations. For
    another stopping rule, override `converged` and set the estimator's `monitor_` to an instance.

    Parameters
    ----------
    tol, n_iter, verbose : as for `BaseHMM`

    Examples
    --------
    >>> monitor = ConvergenceMonitor(tol=0.01, n_iter=10, verbose=False)
    >>> for log_prob in (-9.0, -5.0, -4.999):
    ...     monitor.report(log_prob)
    >>> monitor.iter, monitor.converged
    (3, True)
    """

    _template = "{iter:10d} {log_prob:16.8f} {delta:+16.8f}"

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.iter = 0
        self.history: deque[float] = deque()

    def __repr__(self) -> str:
        fields = {**vars(self), "history": list(self.history)}
        lines = "".join(f"    {name}={fields[name]},\n" for name in sorted(fields))
        return f"{type(self).__name__}(\n{lines})"

    def _reset(self) -> None:
        self.iter, self.history = 0, deque()

    def report(self, log_prob: float) -> None:
        """Record one iteration. With `verbose`, print its number, value and gain to stderr."""
        self.history.append(log_prob)
        self.iter += 1
        gain = last_gain(self)
        if self.verbose:
            line = self._template.format(iter=self.iter, log_prob=log_prob, delta=gain)
            print(line, file=sys.stderr)
        if gain < -rounding(log_prob):
            log.warning(
                "Model is not converging: the log-likelihood fell by %g, to %s", -gain, log_prob
            )

    @property
    def converged(self) -> bool:
        """Whether the last gain was under `tol`, or `n_iter` iterations are done."""
        return bool(self.iter == self.n_iter or last_gain(self) < self.tol)


def last_gain(monitor: ConvergenceMonitor) -> float:
    """The change in log-likelihood over the last iteration, or NaN until there are two values."""
    return monitor.history[-1] - monitor.history[-2] if len(monitor.history) > 1 else math.nan


def rounding(log_prob: float) -> float:
    """The largest change in this log-likelihood that may be only rounding error."""
    return max(1e-8, 1e-12 * abs(log_prob))


def log_if_cut_short(monitor: ConvergenceMonitor, n_iter: int) -> None:
    """Log a warning if the fit stopped at `n_iter` while it was still improving."""
    if not isinstance(monitor, ConvergenceMonitor) or monitor.iter not in (n_iter, monitor.n_iter):
        return
    if (gain := last_gain(monitor)) > 0 and gain >= max(monitor.tol, rounding(monitor.history[-1])):
        log.warning(
            "The fit stopped at n_iter=%d while it was still improving (by %g in its last "
            "iteration): it has not converged. Raise n_iter",
            monitor.iter,
            gain,
        )


class MonitorSetting:
    """An estimator's attribute whose new values also reach its `monitor_`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, estimator: object, value: object) -> None:
        vars(estimator)[self.name] = value
        if monitor := vars(estimator).get("monitor_"):
            setattr(monitor, self.name, value)
