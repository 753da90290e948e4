"""Fit a Bayesian HMM with NumPyro's No-U-Turn Sampler (NUTS).

python examples/nuts.py

fasthmm marginalises out the hidden states, so NUTS samples only the continuous parameters.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import fasthmm as fh
from fasthmm.jax import log_likelihood


def model(y):
    transitions = numpyro.sample("transitions", dist.Dirichlet(jnp.ones((2, 2))))
    # Ordering the means prevents label switching.
    ordered = dist.ImproperUniform(dist.constraints.positive_ordered_vector, (), (2,))
    means = numpyro.sample("means", ordered)
    numpyro.factor("prior", dist.Normal(jnp.array([3, 10])).log_prob(means).sum())
    log_emissions = dist.Normal(means).log_prob(y[:, None])
    numpyro.factor(
        "y", log_likelihood(jnp.log(jnp.full(2, 0.5)), jnp.log(transitions), log_emissions)
    )


def sample(y, n_samples):
    sampler = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(sampler, num_warmup=300, num_samples=n_samples, progress_bar=False)
    mcmc.run(jax.random.key(0), y)
    return mcmc


if __name__ == "__main__":
    numpyro.enable_x64()
    truth = fh.HMM([0.5, 0.5], [[0.7, 0.3], [0.1, 0.9]], fh.Gaussian([3, 9], [1, 1]))
    sample(truth.sample(2000, seed=0).observations.ravel(), 300).print_summary()
