"""Cache scikit-learn's handwritten digits, and train a NumPy classifier from shuffled batches."""

import time

import numpy as np
from sklearn.datasets import load_digits

import datasource as ds

EPOCHS, HELD_OUT = 40, 300


class Digits:
    """Any object with len() and [i] is a dataset."""

    def __init__(self):
        self.images, self.labels = load_digits(return_X_y=True)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, number):
        return (self.images[number] / 16).astype(np.float32), self.labels[number]


def learn(weights, x, y):
    """One step of softmax regression."""
    scores = x @ weights
    errors = np.exp(scores - scores.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(len(y)), y] -= 1
    weights -= x.T @ errors / len(y)


def main():
    weights = np.zeros((64, 10), np.float32)
    with ds.DataSourceWithFileCache(Digits(), shuffle=True, seed=0) as cached:
        train = ds.Loader(ds.SlicedDataSource(cached, slice_start=HELD_OUT), batch_size=64)
        test = ds.Loader(ds.SlicedDataSource(cached, slice_end=HELD_OUT), batch_size=64)
        start = time.perf_counter()
        for _ in range(EPOCHS):
            for x, y in train:
                learn(weights, x, y)
        rate = EPOCHS * train.source.size / (time.perf_counter() - start)
        right = sum(((x @ weights).argmax(axis=1) == y).sum() for x, y in test)
    print(f"accuracy {right / HELD_OUT:.1%} on {HELD_OUT} held-out digits")
    print(f"{rate:,.0f} records a second, training included")


if __name__ == "__main__":
    main()
