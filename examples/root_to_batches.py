"""From ROOT files to a normalised, reweighted cache, and on to batches.

Needs the extras `root` and `plot`. It writes small ROOT files of made-up jets, in the
folder that you name or in a temporary one.
"""

import argparse
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import datasource as ds


def write_jets(path, count, seed):
    """Jets whose pT spectrum and track count give their flavour away."""
    rng = np.random.default_rng(seed)
    flavour = rng.choice(5, count, p=[0.2, 0.05, 0.2, 0.5, 0.05])
    tracks = rng.poisson(np.array([7, 9, 6, 4, 4])[flavour])
    branches = {
        "pt": 20 + rng.exponential(np.array([90, 90, 65, 45, 45])[flavour]),
        "eta": rng.normal(0, np.array([0.9, 0.9, 1.2, 1.6, 1.6])[flavour]),
        "track_pt": ak.unflatten(rng.exponential(5, tracks.sum()), tracks),
        "track_ip": ak.unflatten(rng.normal(0, 0.1, tracks.sum()), tracks),
    }
    for number, flag in enumerate(["isB", "isBB", "isC", "isLight", "isUndefined"]):
        branches[flag] = flavour == number
    with uproot.recreate(path) as file:
        file.mktree("jets", branches)


def jets(paths):
    return ds.RootDataSource(
        paths,
        "jets",
        {"jet": ["pt", "eta"], "tracks": (["track_pt", "track_ip"], 10)},
        truth={"b": ["isB", "isBB"], "c": "isC", "light": "isLight"},
        undefined="isUndefined",
    )


def main(folder):
    for seed, name in enumerate(["train_0", "train_1", "train_2", "test"]):
        write_jets(folder / f"{name}.root", 10_000, seed)

    train = jets(folder / "train_*.root")
    weighter = ds.Weighter.fit(
        train,
        x=train.column("pt"),
        x_edges=[20, 30, 45, 70, 100, 150, 220, 350],
        y=train.column("eta"),
        y_edges=np.linspace(-2.5, 2.5, 7),
        classes="truth",
        names=train.classes,
        reference="b",
    )
    weighter.plot(folder / "weights.png", labels=("pT / GeV", "eta"))
    normaliser = ds.Normaliser.fit(train, ["jet", "tracks"])
    normaliser.save(folder / "normaliser.json")

    # Weigh first: the bin edges are in the branches' own units.
    prepared = normaliser.apply(weighter.weighted(train))
    with ds.DataSourceWithFileCache(prepared, folder / "cache", shuffle=True, seed=0) as cache:
        count, total = 0, np.zeros(len(train.classes))
        for batch in ds.Loader(cache, 256):
            count += len(batch["tracks"])
            total += batch["weight"] @ batch["truth"]
    print(f"{count} training jets, with tracks of shape {batch['tracks'].shape[1:]}")
    print("weight by class:", dict(zip(train.classes, total.round().tolist(), strict=True)))

    test = ds.Normaliser.load(folder / "normaliser.json").apply(jets(folder / "test.root"))
    pt = np.concatenate([batch["jet"][:, 0] for batch in ds.Loader(test, 256)])
    print(f"normalised test pT: mean {pt.mean():.2f}, deviation {pt.std():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where to keep the files")
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        main(folder)
