"""Train on files that may exceed memory, with a checkpoint, locally or on a Dask cluster.

python examples/train_large.py FOLDER [--files 8] [--workers 2 | --scheduler tcp://host:8786]

Each file part-*.npy in FOLDER contains an array of shape (sequences, steps, features). If there are
no such files, the script simulates them. If you stop the script and run it again, it resumes from
FOLDER/checkpoint.npz. It saves the fitted model as FOLDER/model.npz.
"""

import argparse
from pathlib import Path

import numpy as np

import fasthmm as fh


def simulate(folder: Path, n_files: int) -> None:
    emission = fh.Gaussian([[-2, 0], [0, 1], [3, -1]], [[1, 1], [1, 2], [2, 1]])
    truth = fh.HMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, emission)
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(n_files):
        x, _ = truth.sample([200] * 2000, seed=n)
        np.save(folder / f"part-{n:04}.npy", np.array(x, np.float32))


def train(data: object, folder: Path) -> None:
    def log(fit: fh.Fit) -> None:
        print(f"iteration {len(fit.history) - 1}: {fit.log_likelihood:,.2f}", flush=True)

    checkpoint = folder / "checkpoint.npz"
    fit = fh.fit(data, 3, fh.Gaussian, seed=0, checkpoint=checkpoint, callback=log, progress=False)
    fit.model.save(folder / "model.npz")
    print(fit.model, fit, sep="\n")


def train_on_cluster(paths: list[Path], folder: Path, scheduler: str | None, workers: int) -> None:
    import dask
    from distributed import Client

    import fasthmm.dask

    local = {"n_workers": workers, "host": "127.0.0.1", "dashboard_address": None}
    with Client(scheduler) if scheduler else Client(threads_per_worker=1, **local):
        # Workers read the files themselves, so each one needs access to the folder.
        train(fasthmm.dask.Batches([dask.delayed(np.load)(path) for path in paths]), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--files", type=int, default=8, help="the number of files to simulate")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, help="start a local Dask cluster with this many workers"
    )
    where.add_argument("--scheduler", help="the scheduler address of an existing Dask cluster")
    options = parser.parse_args()

    if not any(options.folder.glob("part-*.npy")):
        simulate(options.folder, options.files)
    paths = sorted(options.folder.glob("part-*.npy"))
    if options.workers or options.scheduler:
        train_on_cluster(paths, options.folder, options.scheduler, options.workers)
    else:
        batches = fh.Batches(lambda: (np.load(path, mmap_mode="r") for path in paths))
        train(batches, options.folder)
