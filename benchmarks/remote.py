"""Shuffled epochs from a server on loopback that delays every request, beside LitData."""

import multiprocessing
import os
import shutil
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import harness
import numpy as np

import datasource as ds

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.servers import WebServer, s3_options

RECORDS, ROW, BATCH, THREADS = 200_000, 3072, 128, 32
BULK = "bulk download"

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    NO_PROXY="127.0.0.1",
)


def serve(root, latency, key, pipe):
    plain, secure = WebServer(root, latency), WebServer(root, latency)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(key)
    secure.socket = tls.wrap_socket(secure.socket, True, do_handshake_on_connect=False)
    with plain, secure:
        pipe.send({"http": plain.url, "s3": secure.url.replace("http", "https")})
        while pipe.recv():
            sent, plain.sent, secure.sent = plain.sent + secure.sent, [], []
            pipe.send(sum(size for _, size in sent))


@contextmanager
def server_for(root, latency):
    """Each protocol's URL, and a function that gives the bytes sent since its last call.

    It has a process of its own. S3 clients get the same files over TLS, which LitData needs.
    """
    import trustme

    authority, key = trustme.CA(), root.parent / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    authority.cert_pem.write_to_path(trusted := str(root.parent / "authority.pem"))
    os.environ.update(SSL_CERT_FILE=trusted, AWS_CA_BUNDLE=trusted)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=[root, latency, key, theirs], daemon=True)
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(True) or ours.recv()
    finally:
        ours.send(False)
        process.join()


def write_litdata(folder, x):
    from litdata.streaming import Cache

    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes=max(x.nbytes // 32, 1 << 16))
    for number, row in enumerate(x):
        cache[number] = (row, number)
    cache.done()
    cache.merge()


def checker(x):
    """Consumes an epoch, which must have every record once and the right bytes in each batch."""

    def consume(batches):
        seen = []
        for rows, numbers in batches:
            seen.append(np.asarray(numbers).copy())
            if not np.array_equal(np.asarray(rows[-1]), x[seen[-1][-1]]):
                raise SystemExit("a batch has the wrong values")
        if not np.array_equal(np.sort(np.concatenate(seen)), np.arange(len(x))):
            raise SystemExit("an epoch does not have each record once")

    return consume


def disk_use(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_blocks * 512
    return total


@contextmanager
def watching(folder):
    """A list of the folder's disk use, sampled for as long as the block runs."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.005):
            samples.append(disk_use(folder))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
        samples.append(disk_use(folder))


class Contenders:
    """Each reads one epoch through `local`, from opening the dataset on."""

    def __init__(self, urls, root, local, consume):
        self.urls, self.root, self.local, self.consume = urls, root, local, consume

    def clear(self):
        shutil.rmtree(self.local, ignore_errors=True)
        self.local.mkdir()

    def address(self, protocol):
        if protocol == "s3":
            return "s3://bucket/ours", s3_options(self.urls["s3"])
        return f"{self.urls['http']}/bucket/ours", {}

    def bulk(self, protocol):
        import fsspec

        url, options = self.address(protocol)
        if protocol == "s3":
            options["config_kwargs"] = {"max_pool_connections": THREADS}
        system = fsspec.filesystem(protocol, **options)
        names = [path.name for path in (self.root / "ours").glob("*.npy")]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda n: system.get_file(f"{url}/{n}", str(self.local / n)), names))

    def source(self, protocol, budget=None):
        url, options = self.address(protocol)
        return ds.CacheDataSource(
            url, True, storage_options=options, local_dir=self.local, max_local_bytes=budget
        )

    def ours(self, protocol, budget=None):
        with self.source(protocol, budget) as source:
            self.consume(ds.Loader(source, BATCH))

    def litdata(self, workers):
        import litdata

        options = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        dataset = litdata.StreamingDataset(
            "s3://bucket/litdata",
            cache_dir=str(self.local),
            shuffle=True,
            drop_last=False,
            storage_options={"endpoint_url": self.urls["s3"], **options},
        )
        self.consume(litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers))


def first_epochs(own, size, rounds):
    for protocol in ("http", "s3"):
        contenders = {
            BULK: lambda protocol=protocol: own.bulk(protocol),
            "datasource": lambda protocol=protocol: own.ours(protocol),
        }
        if protocol == "s3":
            contenders |= {f"LitData, {n} workers": lambda n=n: own.litdata(n) for n in (0, 2)}
        times = harness.race(contenders, rounds, before=own.clear)
        harness.report(f"First shuffled epoch over {protocol}", size, times, BULK)


def later_epochs(own, size, rounds):
    own.clear()
    with own.source("http") as staged, ds.CacheDataSource(own.root / "ours", True) as local:
        loaders = {"local cache": ds.Loader(local, BATCH), "staged copy": ds.Loader(staged, BATCH)}
        contenders = {name: lambda one=one: own.consume(one) for name, one in loaders.items()}
        harness.report("Later epochs", size, harness.race(contenders, rounds), "local cache")


def small_budget(own, x, sent):
    budget, rows = x.nbytes // 10, []
    contenders = {
        "datasource over http": lambda: own.ours("http", budget),
        "datasource over s3": lambda: own.ours("s3", budget),
    }
    for name, action in contenders.items():
        own.clear()
        sent()
        with watching(own.local) as samples:
            elapsed = harness.seconds(action)
        ratios = max(samples) / budget, sent() / (x.nbytes + 8 * len(x))
        rows.append([name, harness.rate(len(x), elapsed), *(f"{n:.2f}x" for n in ratios)])
    header = ["", "records a second", "peak disk use over budget", "downloaded over delivered"]
    harness.table("One epoch of a remote ten times the budget", header, rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--latency", type=float, default=0.02, help="seconds added to a request")
    options = parser.parse_args()
    size = max(1000, int(RECORDS * options.scale))
    x = np.random.default_rng(0).integers(0, 256, (size, ROW), np.uint8)
    ds.config.set("DATA_ITERATOR", "show_progress", False)
    with harness.workspace(options) as folder:
        root = folder / "served" / "bucket"
        source = ds.ArrayDataSource({"x": x, "y": np.arange(size)})
        ds.DataSourceWithFileCache(source, root / "ours").close()
        write_litdata(root / "litdata", x)
        with server_for(root.parent, options.latency) as (urls, sent):
            own = Contenders(urls, root, folder / "local", checker(x))
            first_epochs(own, size, options.rounds)
            later_epochs(own, size, options.rounds)
            small_budget(own, x, sent)


if __name__ == "__main__":
    main()
