"""Each system's quickest way to store a workload, and to read shuffled batches of it.

`build(workload, folder)` stores it. `open(workload, folder)` returns a function whose
every call gives one epoch of `(x, y)`.
"""

import os

import numpy as np


def shuffled(workload):
    order = np.random.default_rng().permutation(workload.count)
    return (order[n : n + workload.batch_size] for n in range(0, len(order), workload.batch_size))


def padded(sequences):
    batch = np.zeros((len(sequences), max(map(len, sequences))), np.int32)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return batch


def edges_of(workload):
    return np.cumsum([0, *(len(workload.load(n)[0]) for n in range(workload.count))])


class OurLoader:
    sequences, format = True, "npy"

    def build(self, workload, folder):
        import datasource as ds

        source = ds.SimpleDataSource(workload.load, workload.count)
        ds.DataSourceWithFileCache(source, folder, key=1, format=self.format).close()

    def source(self, folder):
        import datasource as ds

        return ds.CacheDataSource(folder, shuffle=True)

    def open(self, workload, folder):
        import datasource as ds

        if workload.shape:
            loader = ds.Loader(self.source(folder), workload.batch_size)
            return lambda: loader
        loader = ds.Loader(self.source(folder), workload.batch_size, pad={"x0": 0})
        return lambda: ((x.data, y) for x, y in loader)


class OurH5(OurLoader):
    format = "h5"


class OurMemory(OurLoader):
    def source(self, folder):
        import datasource as ds

        return ds.DataSourceWithMemoryCache(super().source(folder), shuffle=True)


def epochs_of(iterator, workload):
    return lambda: (iterator.next() for _ in range(workload.count // workload.batch_size))


class OurIterator(OurLoader):
    sequences = False

    def open(self, workload, folder):
        import datasource as ds

        return epochs_of(ds.DataIterator(self.source(folder), workload.batch_size), workload)


class Nnabla:
    sequences = False

    def build(self, workload, folder):
        from nnabla.utils.data_source import DataSourceWithFileCache
        from nnabla.utils.data_source_implements import SimpleDataSource

        DataSourceWithFileCache(SimpleDataSource(workload.load, workload.count), str(folder))

    def open(self, workload, folder):
        from nnabla.utils.data_iterator import data_iterator_cache

        options = {"shuffle": True, "normalize": False, "with_memory_cache": False}
        return epochs_of(data_iterator_cache(str(folder), workload.batch_size, **options), workload)


class MemmapLoop:
    sequences = True

    def build(self, workload, folder):
        x, y = workload.stacked()
        np.save(folder / "x.npy", x)
        np.save(folder / "y.npy", y)
        if not workload.shape:
            np.save(folder / "edges.npy", edges_of(workload))

    def open(self, workload, folder):
        x, y = (np.load(folder / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
        if workload.shape:
            return lambda: ((x[index], y[index]) for index in shuffled(workload))
        x, edges = np.asarray(x), np.load(folder / "edges.npy")

        def batch(index):
            spans = zip(edges[index].tolist(), edges[index + 1].tolist(), strict=True)
            return padded([x[start:end] for start, end in spans]), y[index]

        return lambda: map(batch, shuffled(workload))


class TorchLoader:
    """A mapped TensorDataset, fetched by whole batches."""

    sequences = True

    def build(self, workload, folder):
        import torch

        edges = [] if workload.shape else edges_of(workload).tolist()
        torch.save((*map(torch.from_numpy, workload.stacked()), edges), folder / "data.pt")

    def open(self, workload, folder):
        import torch
        from torch.utils import data

        x, y, edges = torch.load(folder / "data.pt", mmap=True)
        if workload.shape:
            dataset = data.TensorDataset(x, y)
            batches = data.BatchSampler(data.RandomSampler(dataset), workload.batch_size, False)
            return lambda: data.DataLoader(dataset, None, sampler=batches)

        def collate(numbers):
            sequences = [x[edges[n] : edges[n + 1]] for n in numbers]
            return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True), y[numbers]

        return lambda: data.DataLoader(range(len(y)), workload.batch_size, True, collate_fn=collate)


class TensorDictMemmap:
    sequences = False

    def build(self, workload, folder):
        import torch
        from tensordict import TensorDict

        x, y = map(torch.from_numpy, workload.stacked())
        TensorDict({"x": x, "y": y}, [len(y)]).memmap_(folder)

    def open(self, workload, folder):
        import torch
        from tensordict import TensorDict

        table = TensorDict.load_memmap(folder)
        return lambda: (
            ((batch := table[index])["x"], batch["y"])
            for index in torch.randperm(workload.count).split(workload.batch_size)
        )


class HuggingFace:
    """Batches in Arrow format, which skips all conversion to Python."""

    sequences = True

    def build(self, workload, folder):
        import datasets
        import pyarrow as pa

        datasets.disable_progress_bars()
        x, y = workload.stacked()
        if workload.shape:
            column = pa.FixedSizeListArray.from_arrays(x.ravel(), x[0].size)
        else:
            column = pa.ListArray.from_arrays(edges_of(workload).astype(np.int32), x)
        datasets.Dataset(pa.table({"x": column, "y": y}), fingerprint="0").save_to_disk(folder)

    def open(self, workload, folder):
        import datasets

        dataset = datasets.load_from_disk(folder).with_format("arrow")

        def batch(index):
            table = dataset[index]
            column, y = table["x"].combine_chunks(), table["y"].to_numpy()
            values = column.flatten().to_numpy()
            if workload.shape:
                return values.reshape(-1, *workload.shape), y
            lengths = column.value_lengths().to_numpy()
            x = np.zeros((len(y), lengths.max()), np.int32)
            x[np.arange(x.shape[1]) < lengths[:, None]] = values
            return x, y

        return lambda: map(batch, shuffled(workload))


class H5py:
    sequences = True

    def build(self, workload, folder):
        import h5py

        with h5py.File(folder / "data.h5", "w") as file:
            file["x"], file["y"] = workload.stacked()
            file["edges"] = [] if workload.shape else edges_of(workload)

    def open(self, workload, folder):
        import h5py

        file = h5py.File(folder / "data.h5")
        x, y, edges = file["x"], file["y"][:], file["edges"][:]

        def batch(index):
            if not workload.shape:
                return padded([x[edges[n] : edges[n + 1]] for n in index]), y[index]
            return x[np.sort(index)], y[np.sort(index)]

        return lambda: map(batch, shuffled(workload))


class Lmdb:
    """Raw bytes under integer keys, read through buffers."""

    sequences = True

    def build(self, workload, folder):
        import lmdb

        with lmdb.open(str(folder), map_size=1 << 36) as store, store.begin(write=True) as writing:
            for x, y in map(workload.load, range(workload.count)):
                value = x.tobytes() + y.to_bytes(8, "little")
                writing.put(y.to_bytes(8, "big"), value, append=True)

    def open(self, workload, folder):
        import lmdb

        reading = lmdb.open(str(folder), readonly=True, lock=False).begin(buffers=True)
        record = np.dtype([("x", workload.dtype, workload.shape or ()), ("y", "<i8")])

        def batch(index):
            values = list(map(reading.get, index.astype(">i8").view("V8").tolist()))
            if not workload.shape:
                return padded([np.frombuffer(value[:-8], np.int32) for value in values]), index
            if record.itemsize < 1 << 14:
                records = np.frombuffer(b"".join(values), record)
            else:  # NumPy's large buffers take fewer page faults.
                records = np.concatenate([np.frombuffer(own, "u1") for own in values]).view(record)
            return records["x"], records["y"]

        return lambda: map(batch, shuffled(workload))


class LitData:
    """It shuffles chunks and within them, which is less than the others do."""

    sequences = True

    def build(self, workload, folder):
        os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
        import litdata

        litdata.optimize(
            workload.load,
            list(range(workload.count)),
            str(folder),
            chunk_bytes="64MB",
            num_workers=2,
            start_method="fork",
        )

    def open(self, workload, folder):
        import litdata

        def collate(records):
            x, y = zip(*records, strict=True)
            return (np.stack if workload.shape else padded)(x), np.array(y)

        wide = workload.load(0)[0].nbytes > 1 << 16  # The default decodes these many times over.
        dataset = litdata.StreamingDataset(
            str(folder), shuffle=True, batch_decode=0 if wide else "auto"
        )
        loader = litdata.StreamingDataLoader(
            dataset, batch_size=workload.batch_size, collate_fn=collate
        )
        return lambda: loader


SYSTEMS = {
    "datasource, Loader": (OurLoader, "datasource"),
    "datasource, DataIterator": (OurIterator, "datasource"),
    "datasource, .h5": (OurH5, "h5py"),
    "datasource, memory cache": (OurMemory, "datasource"),
    "memmap loop": (MemmapLoop, "numpy"),
    "torch DataLoader": (TorchLoader, "torch"),
    "tensordict": (TensorDictMemmap, "tensordict"),
    "Hugging Face datasets": (HuggingFace, "datasets"),
    "h5py": (H5py, "h5py"),
    "LMDB": (Lmdb, "lmdb"),
    "LitData": (LitData, "litdata"),
    "nnabla": (Nnabla, "nnabla.utils.data_iterator"),
}
"""Each system, and the module to import before anything is timed."""
