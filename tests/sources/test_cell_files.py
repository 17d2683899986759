"""Each kind of file that a cell may name."""

import io
import struct
import wave
import zlib

import numpy as np
import pytest
from PIL import Image

import datasource as ds
from datasource.sources import images

from ..csv_files import picture, save_picture, write


def loaded(path, **options):
    return ds.CsvDataSource(write(path.parent, f"x\n{path.name}\n"), **options)[0][0]


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "channels", "dtype"),
    [
        *(("a.png", channels, np.uint8) for channels in (1, 2, 3, 4)),
        *((name, n, np.uint8) for name in ("a.BMP", "a.gif", "a.tif", "a.TIFF") for n in (1, 3)),
        ("a.png", 1, np.uint16),
        ("a.tif", 1, np.uint16),
    ],
)
def test_images_come_back_channels_first(tmp_path, name, channels, dtype):
    pixels = picture(0, channels, dtype)
    path = save_picture(tmp_path / name, pixels)
    for found in (loaded(path), ds.load_image(path), ds.load_image(io.BytesIO(path.read_bytes()))):
        assert_same(found, pixels)
        assert found.flags.writeable and found.flags.c_contiguous
    scaled = (pixels / np.iinfo(dtype).max).astype(np.float32)
    assert_same(loaded(path, normalize=True), scaled)
    assert_same(ds.load_image(path, normalize=True), scaled)


def test_jpeg_palette_and_one_bit_images(tmp_path):
    path = save_picture(tmp_path / "a.JPG", picture(0))
    assert_same(loaded(path), np.asarray(Image.open(path)).transpose(2, 0, 1))
    palette = Image.open(path).convert("P")
    palette.save(path := tmp_path / "palette.png", transparency=bytes(range(9)))
    assert_same(loaded(path), np.asarray(palette.convert("RGB")).transpose(2, 0, 1))
    bits = picture(0, 1) // 128
    assert_same(loaded(save_picture(tmp_path / "bits.png", bits > 0)), bits)


def png(pixels, interlaced=False):
    """Pillow writes neither 16-bit colours nor interlaced files."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = pixels.transpose(1, 2, 0).astype(pixels.dtype.newbyteorder(">"))
    adam7 = ["0808", "0848", "4804", "0424", "2402", "0212", "1201"]
    passes = [map(int, steps) for steps in (adam7 if interlaced else ["0101"])]
    lines = [line for a, b, c, d in passes for line in rows[a::b, c::d] if line.size]
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    colour, depth = [0, 4, 2, 6][len(pixels) - 1], 8 * pixels.itemsize
    header = struct.pack(">IIBB2xB", *pixels.shape[:0:-1], depth, colour, interlaced)
    parts = [(b"IHDR", header), (b"tEXt", b"a\0b"), (b"IDAT", data[:9]), (b"IDAT", data[9:])]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in [*parts, (b"IEND", b"")])


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pngs_keep_their_depth_and_the_shortcut_agrees_with_pillow(channels, interlaced):
    for dtype in (np.uint16, np.uint8):
        data = png(pixels := picture(1, channels, dtype, (11, 9)), interlaced)
        assert_same(ds.load_image(io.BytesIO(data)), pixels)
    assert_same(images._any_image(data), images._png(data))


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_colour_tiffs_keep_16_bits(tmp_path, options):
    pixels, path = picture(0, 3, np.uint16), tmp_path / "a.tif"
    pytest.importorskip("tifffile").imwrite(path, pixels.transpose(1, 2, 0), **options)
    assert_same(loaded(path), pixels)


def test_a_damaged_png_is_never_misread():
    data = png(pixels := picture(0))
    for place in range(len(data)):
        for broken in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            try:
                assert_same(ds.load_image(io.BytesIO(broken)), pixels)
            except ds.DataSourceError as error:
                assert str(error).startswith("the image: ")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_load_image_resizes(tmp_path, dtype):
    path = save_picture(tmp_path / "a.png", np.array([[[0, 200]]], dtype))
    assert_same(ds.load_image(path, (1, 2, 4)), np.array([[[0, 50, 150, 200]] * 2], dtype))
    with pytest.raises(ds.DataSourceError, match=r"a.png: shape must be \(1, height"):
        ds.load_image(path, (3, 2, 4))


def test_npy_files_are_never_unpickled(tmp_path):
    np.save(path := tmp_path / "a.npy", values := np.asfortranarray(picture(0).astype("i2")))
    assert_same(loaded(path), values)
    assert_same(loaded(path, dtypes={"x": "f4"}), values.astype("f4"))
    np.save(path, np.array([{}]))
    with pytest.raises(ds.DataSourceError, match=r"line 2.*a\.npy.*pickle"):
        loaded(path)


@pytest.mark.parametrize("content", ["1.5,2\n3,4\n", "\ufeff1,5;2;\r\n\r\n3;4", "1.5\t2\n3\t4"])
def test_nested_csv_files(tmp_path, content):
    assert_same(loaded(write(tmp_path, content, "a.CSV")), np.array([[1.5, 2], [3, 4]]))


def test_errors_in_a_nested_csv_name_both_places(tmp_path):
    with pytest.raises(ds.DataSourceError, match=r"line 2, column 1 .*a\.csv.*line 3, column 2"):
        loaded(write(tmp_path, "1,2\n3,4\n5,x\n", "a.csv"))


@pytest.mark.parametrize(("width", "dtype"), [(1, "u1"), (2, "i2"), (3, "i4"), (4, "i4")])
def test_wav_files(tmp_path, width, dtype):
    samples = np.array([[0, 1], [-2, 100], [-128, 127]]).astype(dtype)
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(samples.view("u1").reshape(6, -1)[:, :width].tobytes())
    assert_same(loaded(path), samples * 256 if width == 3 else samples)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ds.DataSourceError, match="cut short"):
        loaded(path)


def test_wav_files_of_floats(tmp_path):
    samples = np.array([[0.5], [-1]], np.float32)
    pytest.importorskip("scipy.io.wavfile").write(tmp_path / "a.wav", 8000, samples)
    assert_same(loaded(tmp_path / "a.wav"), samples)


def test_a_registered_loader_is_user_code(tmp_path, request):
    def cached(loader, **options):
        ds.register_loader("Bin.GZ", loader)
        source = ds.CsvDataSource(write(tmp_path, "x\na.bin.gz\n"))
        with ds.DataSourceWithFileCache(source, tmp_path / "cache", **options) as cache:
            return cache[0][0].tolist()

    request.addfinalizer(lambda: ds.register_loader(".bin.gz", None))
    write(tmp_path, b"\1\2", "a.bin.gz")
    assert cached(lambda file: list(file.read())) == [1, 2]
    assert cached(lambda file: np.fromfile(file.name, "u1")[::-1]) == [2, 1]
    assert not ds.CsvDataSource(write(tmp_path, "x\n1\n"))._datasource_numbered().user_code
    with pytest.raises(ds.DataSourceError, match=r"line 2, column 1.*ZeroDivisionError"):
        cached(lambda file: 1 / 0)
    with pytest.raises(ds.DataSourceError, match="register_loader"):
        cached(None)
