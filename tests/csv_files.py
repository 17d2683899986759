"""Small CSV datasets, and the files that they name."""

import numpy as np
from PIL import Image


def picture(number, channels=3, dtype=np.uint8, size=(4, 6)):
    """Noise, channels first."""
    top = np.iinfo(dtype).max + 1
    return np.random.RandomState(number).randint(0, top, (channels, *size)).astype(dtype)


def save_picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    flat = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    Image.fromarray(flat).save(path, **options)
    return path


def write(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def image_record(number):
    return picture(number), np.array([number]), np.array([number / 4, -number], np.float32)


def image_csv(folder, size=14):
    """A dataset of `image_record`s."""
    rows = ["x:image,y:label;cat;dog,#note,w__0,w__1"]
    for number in range(size):
        save_picture(folder / "images" / f"{number}.png", picture(number))
        rows.append(f"images/{number}.png,{number},no. {number},{number / 4},{-number}")
    return write(folder, "\n".join(rows) + "\n")


def labels_of(source):
    return [int(source[number][1][0]) for number in range(len(source))]
