"""dynamax's inference in float64, under jit and vmap, at its best.

Ragged batches are padded in buckets of similar length. Padding, the copy to the device, compilation
and unpadding are not timed. The densities and the expected counts are matrix products, in place of
the per-step ones of dynamax's model classes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

from bench import densities
from bench.harness import RESULTS

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_compilation_cache_dir", str(RESULTS / "jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def affordable_steps(case):
    """As much of the case as takes about half a second. Fixed, because each shape is compiled."""
    emission, k = case.model.emission, len(case.model.start)
    width = 1 if densities.kind(emission) == "Categorical" else densities.location(emission)[0].size
    if getattr(emission, "covariance", None) in ("full", "tied"):
        width *= 1 + case.x.shape[1] // 4
    return 10**9 // (k * (4 * k + width))


def buckets(case):
    """For each group of lengths within a factor of two: its (N, T) places in x, and their mask."""
    groups = np.log2(case.lengths.max() / case.lengths).astype(int).clip(max=5)
    for group in np.unique(groups):
        lengths, firsts = case.lengths[groups == group], case.offsets[:-1][groups == group]
        steps = np.arange(lengths.max())
        real = steps < lengths[:, None]
        yield np.where(real, firsts[:, None] + steps, 0), real


def program(model, job, padded):
    start, matrix, k = jnp.asarray(model.start), jnp.asarray(model.transitions), len(model.start)
    # A padded step must change nothing. For Viterbi that means making it free to stay put, which is
    # then the best transition as long as each column of the matrix peaks on the diagonal.
    filler = -np.log(model.transitions.max(axis=0)) if job == "viterbi" else 0

    def run(x, real):
        flat = x.reshape(real.size, *x.shape[2:])
        frames = densities.log_density(jnp, model.emission, flat).reshape(*real.shape, k)
        frames = jnp.where(real[..., None], frames, filler) if padded else frames
        if job == "log_likelihood":
            return jax.vmap(lambda f: hmm_filter(start, matrix, f).marginal_loglik)(frames).sum()
        if job == "viterbi":
            return jax.vmap(lambda f: hmm_posterior_mode(start, matrix, f))(frames)
        post = jax.vmap(lambda f: hmm_smoother(start, matrix, f))(frames)
        if job == "posteriors":
            return post.smoothed_probs
        gamma = post.smoothed_probs * real[..., None] if padded else post.smoothed_probs
        gains = (gamma / post.predicted_probs)[:, 1:]
        counts = matrix * jnp.einsum("nti,ntj->ij", post.filtered_probs[:, :-1], gains)
        sums = densities.sums(jnp, model.emission, flat, gamma.reshape(-1, k))
        return counts, *sums, gamma[:, 0].sum(0), post.marginal_loglik.sum()

    return jax.jit(run)


def peer(case, job):
    layout = list(buckets(case))
    inputs = [(jnp.asarray(case.x[places]), jnp.asarray(real)) for places, real in layout]
    compiled = [program(case.model, job, not a[1].all()).lower(*a).compile() for a in inputs]

    def call():  # JAX returns before it has finished, so the buckets can overlap
        return jax.block_until_ready([run(*a) for run, a in zip(compiled, inputs)])

    def read(answers):
        if job == "log_likelihood":
            return sum(map(float, answers))
        if job == "em":
            counts, weighted, mass, *_ = (np.sum(parts, axis=0) for parts in zip(*answers))
            return counts / counts.sum(axis=1, keepdims=True), weighted / mass
        whole = np.empty((len(case.x), *answers[0].shape[2:]), answers[0].dtype)
        for (places, real), answer in zip(layout, answers):
            whole[places[real]] = np.asarray(answer)[real]
        return whole

    return call, read
