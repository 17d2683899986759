"""HDF5 batches against h5py, ROOT conversion against uproot, and the Weighter against NumPy."""

import awkward as ak
import h5py
import harness
import numpy as np
import uproot

import datasource as ds

FILES, BATCH = 10, 256
SHAPES = {"x/0": (1, 27), "x/1": (30, 6), "x/2": (20, 4), "x/3": (5, 14)}
NAMES = [*SHAPES, "y"]
WHOLE = "load each file whole, unshuffled"
SCALARS, JAGGED, CUTOFF = [f"s{n}" for n in range(8)], [f"j{n}" for n in range(8)], 20


def write_hdf5(folder, rows, **options):
    """Zero-padded features, as physics files have them. `y` and a first feature are row numbers."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(FILES):
        with h5py.File(folder / f"{number}.h5", "w") as root:
            numbers = np.arange(rows) + number * rows
            root.create_dataset("y", data=numbers, **options)
            for name, shape in SHAPES.items():
                values = rng.standard_normal((rows, *shape), "f4")
                values[np.arange(shape[0]) > rng.integers(shape[0], size=(rows, 1))] = 0
                values[:, 0, 0] = numbers
                root.create_dataset(name, data=values, **options)
    return harness.files_in(folder)


def whole_files(paths):
    for path in paths:
        with h5py.File(path) as root:
            arrays = [root[name][...] for name in NAMES]
        for start in range(0, len(arrays[0]), BATCH):
            yield [array[start : start + BATCH] for array in arrays]


def fancy_indexing(paths):
    """Each batch comes from one file, which mixes less than we do and costs less."""
    rng = np.random.default_rng(0)
    for path in paths:
        with h5py.File(path) as root:
            datasets = [root[name] for name in NAMES]
            order = rng.permutation(len(datasets[0]))
            for start in range(0, len(order), BATCH):
                rows = np.sort(order[start : start + BATCH])
                yield [dataset[rows] for dataset in datasets]


def shuffled(paths):
    return ds.Loader(ds.Hdf5DataSource(paths, NAMES, shuffle=True), BATCH)


def in_windows(paths, window):
    usual = ds.config.value("shuffle_window")
    ds.config.set("DATA_ITERATOR", "shuffle_window", window)
    loader = shuffled(paths)
    ds.config.set("DATA_ITERATOR", "shuffle_window", usual)
    return loader


def check_epoch(batches, count):
    seen = []
    for *features, numbers in batches:
        assert all((values[:, 0, 0] == numbers.astype("f4")).all() for values in features)
        seen.append(numbers.copy())
    assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(count))


def hdf5(title, folder, options, **compression):
    rows = max(BATCH, int(30_000 * options.scale))
    paths = write_hdf5(folder, rows, **compression)
    count, kept = FILES * rows, shuffled(paths)
    epochs = {
        WHOLE: lambda: whole_files(paths),
        "Hdf5DataSource, shuffled, opening and first epoch": lambda: shuffled(paths),
        "Hdf5DataSource, shuffled, later epochs": lambda: kept,
    }
    if compression:
        window = count * sum(4 * int(np.prod(shape)) for shape in SHAPES.values()) // 4
        epochs["Hdf5DataSource, shuffled, data of four windows"] = lambda: in_windows(paths, window)
    else:
        epochs["h5py, sorted fancy indexing"] = lambda: fancy_indexing(paths)
    for epoch in epochs.values():
        check_epoch(epoch(), count)
    contenders = {name: lambda own=own: harness.drain(own()) for name, own in epochs.items()}
    harness.report(title, count, harness.race(contenders, options.rounds), WHOLE)


def write_root(folder, rows):
    folder.mkdir()
    rng = np.random.default_rng(0)
    types = dict.fromkeys(SCALARS, "float32") | dict.fromkeys(JAGGED, "var * float32")
    for number in range(FILES):
        with uproot.recreate(folder / f"{number}.root") as file:
            tree = file.mktree("t", types)
            for start in range(0, rows, 10_000):
                counts = rng.poisson(15, min(10_000, rows - start))
                branches = {name: rng.standard_normal(len(counts), "f4") for name in SCALARS}
                for name in JAGGED:
                    branches[name] = ak.unflatten(rng.standard_normal(counts.sum(), "f4"), counts)
                tree.extend(branches)
    return harness.files_in(folder)


def uproot_read(paths):
    for path in paths:
        with uproot.open(path) as file:
            yield file["t"].arrays(SCALARS + JAGGED)


def root(folder, options):
    rows = max(100, int(50_000 * options.scale))
    paths = write_root(folder, rows)

    def source():
        return ds.RootDataSource(paths, "t", {"s": SCALARS, "j": (JAGGED, CUTOFF)})

    with ds.DataSourceWithFileCache(source()) as cache:
        for batch, arrays in zip(ds.Loader(cache, rows), uproot_read(paths), strict=True):
            wanted = ak.fill_none(ak.pad_none(arrays[JAGGED[-1]], CUTOFF, clip=True), 0)
            assert np.array_equal(batch["j"][..., -1], wanted.to_numpy())
            assert np.array_equal(batch["s"][:, 0], arrays[SCALARS[0]].to_numpy())
    contenders = {
        "uproot's read": lambda: harness.drain(uproot_read(paths)),
        "RootDataSource to batches": lambda: harness.drain(ds.Loader(source(), BATCH)),
        "RootDataSource to a cache": lambda: ds.DataSourceWithFileCache(source()).close(),
    }
    times = harness.race(contenders, options.rounds)
    harness.report("ROOT conversion", FILES * rows, times, "uproot's read")


def weighter(options):
    count, rng = max(1000, int(5_000_000 * options.scale)), np.random.default_rng(0)
    pt, mass = rng.exponential(300, count).astype("f4"), rng.normal(120, 40, count).astype("f4")
    truth = (rng.integers(4, size=(count, 1)) == np.arange(4)).astype("f4")
    source = ds.ArrayDataSource({"pt": pt, "mass": mass, "truth": truth})
    edges = {"x_edges": np.geomspace(10, 2000, 21), "y_edges": np.linspace(40, 200, 11)}

    def fit():
        return ds.Weighter.fit(source, x="pt", y="mass", classes="truth", **edges)

    def histograms():
        bins = list(edges.values())
        return [np.histogram2d(pt[own > 0], mass[own > 0], bins)[0] for own in truth.T]

    fitted = fit()
    assert np.array_equal(fitted.counts, histograms())
    contenders = {
        "np.histogram2d": histograms,
        "Weighter.fit": fit,
        "weighted, one epoch": lambda: harness.drain(ds.Loader(fitted.weighted(source), 4096)),
        "thinned": lambda: fitted.thinned(source),
    }
    harness.report("Weighter", count, harness.race(contenders, options.rounds), "np.histogram2d")


if __name__ == "__main__":
    options = harness.parser(__doc__).parse_args()
    ds.config.set("DATA_ITERATOR", "show_progress", "false")
    with harness.workspace(options) as folder:
        hdf5("Uncompressed HDF5", folder / "plain", options)
        hdf5("LZF-compressed HDF5", folder / "lzf", options, compression="lzf")
        root(folder / "root", options)
    weighter(options)
