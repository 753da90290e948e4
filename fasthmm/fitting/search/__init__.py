"""The search for starting values, which `fh.fit`, `fh.fit_each` and `HMM.fit` use.

A *guess* assigns a state to each time step. One M-step turns a guess into a starting model, or
*start*, and a start that is being optimised is a *candidate*.

| File               | Job                                                                   |
|--------------------|-----------------------------------------------------------------------|
| search.py          | The entry point, with the settings of one call                        |
| series_search.py   | The search on one series, which chooses the samples of large data     |
| attempts.py        | Repeats guessing, halving and split-merge until the results agree     |
| guesses.py         | Makes guesses, mostly by clustering the features of views.py          |
| design.py          | Makes a start from a guess, through specification.py or structure.py  |
| starting_rows.py   | Makes many starts at once, in compiled code                           |
| problem.py         | Holds a sample, with all that is needed to fit candidates to it       |
| halving.py         | Ranks candidates by successive halving                                |
| split_merge.py     | Improves the best candidate                                           |
| rare_states.py     | Finds the stretches of the data that may belong to a rare state       |
| scheduler.py       | Runs the searches of many series in one optimiser                     |
| sample.py          | Draws samples of the windows that windows.py defines                  |
| outliers.py        | Detects outliers                                                      |
| alphabets.py       | Restricts a large alphabet to the symbols in the sample               |
| ordering.py        | Sorts the states of the result                                        |
"""

from .search import Search
from .series_search import STARTS
from .structure import Structure

__all__ = ["STARTS", "Search", "Structure"]
