import threading
from concurrent.futures import ThreadPoolExecutor

from datasource import progress

from .helpers import configure


def test_threads_share_one_bar(monkeypatch, capsys):
    configure(show_progress=True)
    monkeypatch.setattr(progress, "_DELAY", 0)
    start = threading.Barrier(8)

    def work(_):
        start.wait()
        for _ in range(100):
            bar.advance(1)

    with progress.Progress("Counting", 800, "it") as bar, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1
    assert "800/800" in shown
