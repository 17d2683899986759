"""A builder for other processes to run: `python -m tests.storage.builder FOLDER KEY [options]`.

Each call of the source appends a line to FOLDER.calls. The first label is KEY.
"""

import argparse
import os
import signal
import sys
import time

import datasource as ds

from ..helpers import configure, labels, record

SIZE, CHUNK = 60, 20
CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def on_each_change(folder, action):
    """Call `action` before each step that changes anything below `folder`."""

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in CHANGES) and str(arguments[0]).startswith(f"{folder}{os.sep}"):
            action(arguments[0])

    sys.addaudithook(hook)


def build(folder, key, size=SIZE, before_call=lambda number: None, **options):
    def load(number):
        before_call(number)
        return record(key + number)

    configure(data_source_file_cache_size=CHUNK)
    return ds.DataSourceWithFileCache(ds.SimpleDataSource(load, size), folder, key=key, **options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("key", type=int)
    parser.add_argument("--size", type=int, default=SIZE)
    parser.add_argument("--delay", type=float, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--patience", type=float, default=60)
    parser.add_argument("--at", type=int, help="the record at which to send itself the signal")
    parser.add_argument("--signal", default="SIGKILL")
    options = parser.parse_args()
    configure(build_patience=options.patience)
    calls = os.open(f"{options.folder}.calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def before_call(number):
        os.write(calls, f"{os.getpid()} {number}\n".encode())
        if number == options.at:
            time.sleep(0.3)  # The chunks before this one are still being written.
            os.kill(os.getpid(), getattr(signal, options.signal))
        time.sleep(options.delay)

    print("ready", flush=True)
    sys.stdin.readline()
    arguments = options.folder, options.key, options.size, before_call
    with build(*arguments, num_of_threads=options.threads) as cache:
        assert labels(ds.Loader(cache, 7)) == list(range(options.key, options.key + options.size))


if __name__ == "__main__":
    main()
