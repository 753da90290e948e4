"""The constants that steer the plan. None changes a result beyond rounding.

Each family and each kind of transitions states its own cost.

Times are nanoseconds on one core of an AMD Zen 5, and only their proportions matter much. To
measure one again, time the calls that its note names, forcing routes with `plan.planning`.
"""

from ..kernels.machine.cpu import WIDTH

# One pass over one observation, less its density: fit a line in K, and in the links, to
# `log_likelihood` of symbols, on 1,024 sequences (in lanes) and on one of 5,000 steps (alone).
READING = 0.3
STEP_IN_LANES, STATE_IN_LANES, LINK_IN_LANES = 0.15, 0.06, 0.016
STEP_ALONE, STATE_ALONE, VECTOR_ALONE = 2.2, 0.3, 0.28
BACKTRACK_IN_LANES, BACKTRACK_ALONE = 1.2, 0.5
"""Viterbi's way back, in forward passes."""
EXPONENTIAL = 0.25
"""Turning one log-likelihood into a likelihood: Gaussians' `log_likelihood`, less their delta."""
VECTOR_SLOWDOWN = 8 / WIDTH
"""How much longer work in lanes takes than with the 8-wide vectors that it was timed on."""
LOG_SLOWDOWN = 12
"""A link in log space over a scaled one: bench/test_shapes.py's fallback against a usual batch."""
PANEL_SLOWDOWN = {2: 1.08, 4: 1.0, 6: 0.98}
"""A link's time by the states in a panel: force each on a batch with K=12."""
DENSE = 0.5
"""The share of non-zeros from which a matrix is packed whole: time banded ones both ways."""
GIVEN_WEIGHT = 0.4
"""Reading one entry of a matrix for each move: a batch with `transitions=`, less one without."""
JUMPING_STATE = 0.5
"""One state's chances of staying and of jumping: StayOrJump with K rates, less with one."""
RANKED_CHOICE = 20.0
"""One predecessor of one of the n best paths, at worst: `best_paths` on a uniform model."""

CORES = 64
"""The machine that long jobs are planned for, so that no result depends on the real one."""
WORTH_ALL_CORES = 100e6
"""The least job that is divided for them, at a cost of a few percent on two."""
LAUNCH = 5e3
"""Starting threads: an empty `prange`."""
WORTH_THREADS = 50e3
"""The least job for threads. It is well over LAUNCH, as a busy machine may keep one waiting."""
WORTH_THE_GENERAL_WAY = 80e3
"""The least job for which threads make up for the Python that a shortcut saves: time both."""
WORTH_OWN_THREADS = 1e6
"""The least job for Python's threads, which take far longer to wake than Numba's."""
LONGEST_PASS_OF_ONE, LONGEST_PASS_OF_MANY = 250e3, 4e6
"""The longest E-step in the compiled fit loop, where each model has one thread. Beyond these, more
threads for each pass make up for Python's overhead: time `model.fit` and `fh.fit` both ways."""
LONGEST_SIDE_BY_SIDE = 2500
"""Steps. A longer sequence is cut to fill the lanes: time `fit_each` both ways."""
SHARE = 8e3
"""The least work in a share, so that taking it costs under 1%."""
COUNT_IN_A_SHARE = 16.0
"""More of that for each number in its counts: four times what clearing and merging it take."""
COUNT_TO_MERGE = 4.0
"""Clearing and merging one number: `statistics` with 50,000 symbols, in one share and in two."""
MOST_SHARES = 256
COUNTS_BUDGET = 1 << 27
"""Doubles, for the counts of all shares together. Only many cores touch them all."""

NEVER_CUT = 1000
"""Steps. Shorter data is not even considered for cutting."""
LONG_SEQUENCE = 25_000
"""Steps from which a launch of its own is nothing to a sequence: time ragged batches."""
CUTTING = 2.5e3
"""The fixed cost of a cut's rounds: force one on 200 steps, with warm-ups of 4."""
TRANSFER = 16.0
"""Taking alpha or beta through one entry of a piece's transfer matrix: likewise."""
MOST_TRANSFER_STATES = 4
"""With more, transfer matrices cost more than two cores gain."""
FIRST_PROBE, USUAL_WARM_UP = 32, 125
"""Steps: the first guess at how soon a chain forgets, and a warm-up that suits most chains."""
PROBING = 0.75
"""A probe's time over that of alpha's warm-up."""
WARM_UPS_A_PIECE, LEAST_PIECE = 8, 640
"""A piece's least length, in warm-ups and in steps, if the data fills more than two tiles."""
WORTH_TRANSFERS = 0.9
"""The most of the uncut time that transfer matrices may take, as both are only estimates."""
PATIENCE, PATIENCE_BEFORE_TRANSFERS = 1 / 64, 1 / 256
"""The longest warm-up, as a share of the data: a probe that fails is time lost."""
LONGEST_BEFORE_TRANSFERS = 1 << 13
"""Steps. One core probes, so it soon stops if transfer matrices would do."""
CACHED_PIECE_STATES = 4096
"""Tiles times states, up to which shorter pieces stay in cache and so speed the way back."""
SEAMS_BUDGET = 1 << 24
"""Doubles, for the eight vectors of states that each piece takes."""
MOST_RERUNS = 3
"""Times the whole length that pieces may be run again before cutting is given up."""
LONGEST_UNWATCHED = 1e7
"""The longest call that may ignore Ctrl-C."""

# Bytes and doubles that stay in a cache: vary each over bench/test_batches.py.
BLOCK_BYTES = 96 << 10
"""A block's buffers: about twice the first-level cache."""
LONGEST_BLOCK, DEEPEST_FOLD = 64, 16
"""A block's most steps in lanes; and alone, in each lane once it is folded."""
STEPWISE_PIECE = 264
"""Steps, where they are independent. With a power of two, lanes would share their cache sets."""
SEGMENT_ALONE, LEAST_SEGMENT, MOST_SEGMENT = 8 << 20, 5 << 19, 32 << 20
"""Doubles kept for the way back. The least in lanes is most of the last-level cache."""
SEGMENT_A_LINK = 1280
"""Doubles for each link: the dearer a step, the more it pays to keep it in slower memory."""
MOST_OWN_SEGMENT = 2 << 20
"""The most of those doubles that each of many workers keeps."""
SHORT_SEGMENT = 8
"""How many times fewer stay in the second-level caches."""
CACHE_SHARERS = 16
"""Cores on one last-level cache."""
MOST_VARYING_STATES = 12
"""With more, a tile's matrices for each move leave the cache, and pieces are better off alone."""
MOST_STATES_IN_LANES = 1 << 15
"""With more, as only a sparse chain has, a tile would take gigabytes."""
