"""Records the log-likelihoods of a fit, and decides when the fit stops."""

import logging
import math
import sys
from collections import deque

log = logging.getLogger("fasthmm.hmmlearn")


class ConvergenceMonitor:
    """Records the log-likelihood of each EM iteration, and decides when a fit stops.

    To use another stopping rule, override `converged` in a subclass, and assign an instance of that
    subclass to the estimator's `monitor_`.

    Parameters
    ----------
    tol : float
        The fit stops when an iteration increases the log-likelihood by less than `tol`.
    n_iter : int
        The maximum number of iterations.
    verbose : bool
        Whether to print a line to stderr for each iteration.

    Attributes
    ----------
    history : deque of float
        The log-likelihood before each M-step. For a variational model, it is the lower bound.
    iter : int
        The number of completed iterations.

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
        """Record the log-likelihood of one iteration.

        With `verbose`, the iteration's number, the log-likelihood and its increase are printed to
        stderr. A warning is logged if the log-likelihood has decreased.

        Parameters
        ----------
        log_prob : float
            The log-likelihood before the iteration's M-step.
        """
        self.history.append(log_prob)
        self.iter += 1
        gain = last_gain(self)
        if self.verbose:
            line = self._template.format(iter=self.iter, log_prob=log_prob, delta=gain)
            print(line, file=sys.stderr)
        if gain < -rounding(log_prob):
            log.warning(
                "Model is not converging: the log-likelihood decreased by %g, to %s",
                -gain,
                log_prob,
            )

    @property
    def converged(self) -> bool:
        """Whether the last increase was less than `tol`, or `n_iter` iterations have been run."""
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
            "The fit stopped at n_iter=%d and has not converged: its last iteration still "
            "increased the log-likelihood by %g. Increase n_iter",
            monitor.iter,
            gain,
        )


class MonitorSetting:
    """An attribute of an estimator that copies each new value to the estimator's `monitor_`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, estimator: object, value: object) -> None:
        vars(estimator)[self.name] = value
        if monitor := vars(estimator).get("monitor_"):
            setattr(monitor, self.name, value)
