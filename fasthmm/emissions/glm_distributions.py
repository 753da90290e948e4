"""The outcome distributions of `GLM`, with the kernels and the support of each."""

from typing import Any, NamedTuple

from ..kernels.families import gamma, glm
from .counts import BIT_RULES, COUNT_RULES

_POSITIVE_RULES = {
    "expects": "greater than 0 and less than 1e290",
    "low": gamma.LEAST,
    "high": gamma.LARGEST,
}


class Distribution(NamedTuple):
    formulas: type[glm.Distribution]
    support: dict[str, Any]
    pack: Any = glm.pack
    update: Any = glm.update
    gradient: Any = glm.gradient

    @property
    def has_dispersions(self) -> bool:
        return self.update is not glm.update


DISTRIBUTIONS = {
    "bernoulli": Distribution(glm.Bernoulli, BIT_RULES),
    "categorical": Distribution(glm.Categorical, {}),
    "poisson": Distribution(glm.Poisson, COUNT_RULES),
    "negative_binomial": Distribution(
        glm.NegativeBinomial,
        COUNT_RULES,
        glm.pack_negative_binomial,
        glm.update_negative_binomial,
        glm.gradient_negative_binomial,
    ),
    "gamma": Distribution(
        glm.Gamma, _POSITIVE_RULES, glm.pack_gamma, glm.update_gamma, glm.gradient_gamma
    ),
}

_ADVICE_BY_NAME = {
    "gaussian": ". For Gaussian noise, use fh.Regression",
    "normal": ". For Gaussian noise, use fh.Regression",
    "binomial": '. For outcomes of 0 or 1, use "bernoulli"',
    "multinomial": '. For an outcome that is one of several classes, use "categorical"',
}
_ADVICE_FOR_A_LIST = (
    ". To give each column a different distribution, fit fh.Independent with "
    'parts=[(fh.GLM, 1, {"distribution": "bernoulli"}), ...]'
)


def distribution_named(name: object) -> Distribution:
    """Return the distribution with this name, or raise an error that suggests an alternative."""
    if isinstance(name, str) and name in DISTRIBUTIONS:
        return DISTRIBUTIONS[name]
    is_list = isinstance(name, list | tuple)
    advice = _ADVICE_FOR_A_LIST if is_list else _ADVICE_BY_NAME.get(str(name).lower(), "")
    raise ValueError(f"distribution must be one of {list(DISTRIBUTIONS)}, not {name!r}{advice}")
