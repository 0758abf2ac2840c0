import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from skimage.data import astronaut

import cascado
from cascado.autolabel.inputs import read_inputs
from cascado.autolabel.scanner import Scanner
from cascado.images import as_gray, as_pixels, read_image_header, read_pages
from cascado.images.reduction import open_large_jpeg


@pytest.fixture
def rgb():
    return np.random.default_rng(0).integers(256, size=(90, 131, 3), dtype=np.uint8)


@pytest.mark.parametrize("buffer_type", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_as_pixels_decodes_bytes_like_file(rgb, tmp_path, name, buffer_type):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(rgb).save(path := tmp_path / name, exif=exif)
    actual = as_pixels(buffer_type(path.read_bytes()))
    assert actual.shape == (131, 90, 3)
    assert np.array_equal(actual, as_pixels(path))


def test_as_pixels_rejects_postscript_under_another_name(rgb, tmp_path):
    Image.fromarray(rgb).save(path := tmp_path / "upload.jpg", "EPS")
    for source in (path, path.read_bytes()):
        with pytest.raises(ValueError, match="is a PostScript program"):
            as_pixels(source)


def test_as_pixels_raises_when_bytes_are_not_one_image(rgb):
    image, animation = Image.fromarray(rgb), io.BytesIO()
    image.save(animation, "PNG", append_images=[ImageOps.flip(image)])
    for data, message in [
        (b"", "not an image"),
        (b"photo.jpg", "not an image"),
        (cv2.imencode(".jpg", rgb)[1].tobytes()[:2000], "cannot read"),
        (animation.getvalue(), "has several pages"),
    ]:
        with pytest.raises(ValueError, match=f"^the encoded image of {len(data)} bytes: {message}"):
            as_pixels(data)


def test_as_gray_matches_opencv(rgb):
    assert np.array_equal(as_gray(rgb), cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


@pytest.mark.parametrize("bit_count", [8, 10, 12, 16])
def test_as_gray_keeps_top_8_bits_in_use(rgb, bit_count):
    samples = rgb[..., 0].astype(np.uint16) << bit_count - 8
    assert np.array_equal(as_gray(samples), rgb[..., 0])
    assert np.array_equal(as_gray(Image.fromarray(samples.astype(np.int32))), rgb[..., 0])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_as_gray_scales_16_bit_file(rgb, tmp_path, name):
    cv2.imwrite(str(tmp_path / name), rgb[..., 0].astype(np.uint16) * 257)
    assert np.array_equal(as_gray(tmp_path / name), rgb[..., 0])


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.gif"), ("CMYK", "a.tif"), ("LA", "a.png"), ("1", "a.png")]
)
def test_as_gray_converts_other_pil_modes(rgb, tmp_path, mode, name):
    image = Image.fromarray(rgb).convert(mode)
    image.save(tmp_path / name)
    assert np.array_equal(as_gray(tmp_path / name), as_gray(np.asarray(image.convert("RGB"))))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_as_pixels_applies_exif_orientation(rgb, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(rgb).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(as_pixels(tmp_path / name), ImageOps.exif_transpose(image))
    with Image.open(tmp_path / name) as image:
        for source in (image, image, ImageOps.exif_transpose(image)):
            assert np.array_equal(as_pixels(source), as_pixels(tmp_path / name))


def test_as_pixels_ignores_invalid_exif(rgb, tmp_path):
    Image.fromarray(rgb).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert np.array_equal(as_pixels(tmp_path / "a.png"), rgb)


@pytest.mark.parametrize("value", [-5, 70_000])
def test_as_pixels_rejects_integers_outside_16_bits(tmp_path, value):
    Image.new("I", (9, 9), value).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a\.tif: .*outside 0 to 65535"):
        as_pixels(tmp_path / "a.tif")


def test_as_pixels_rejects_truncated_file(rgb, tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(rgb).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"a\.jpg: cannot read the image"):
        as_pixels(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_read_image_header_returns_upright_size(rgb, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(rgb).save(tmp_path / name, exif=exif)
    assert read_image_header(tmp_path / name) == (as_gray(tmp_path / name).shape[::-1], orientation)


def test_as_pixels_does_not_invert_cmyk_jpeg(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg")
    np.testing.assert_allclose(as_pixels(tmp_path / "a.jpg")[8, 8], (200, 40, 90), atol=3)


@pytest.fixture
def gray():
    return np.array(Image.fromarray(astronaut()).reduce(4).convert("L"))


@pytest.mark.parametrize("defect", [np.s_[8, 8], np.s_[7:11, 7:11], np.s_[:, 40], np.s_[0]])
@pytest.mark.parametrize(("offset", "value"), [(0, 65535), (0, 4095), (30000, 65535), (30000, 0)])
def test_as_pixels_ignores_sensor_defects(gray, defect, offset, value):
    frame = offset + gray.astype(np.uint16) * 4
    frame[defect] = value
    actual = as_gray(frame)
    actual[defect] = gray[defect]
    np.testing.assert_allclose(actual, gray, atol=3)


def test_as_pixels_keeps_small_bright_object(gray):
    frame = np.random.default_rng(0).integers(200, size=(900, 900), dtype=np.uint16)
    frame[50:66, 50:66] = gray[::8, ::8].astype(np.uint16) << 7 | 1 << 15
    assert np.array_equal(as_gray(frame)[50:66, 50:66], frame[50:66, 50:66] >> 8)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "alpha.png", "alpha.tif", "a.ppm"])
def test_as_pixels_reads_low_bytes_of_16_bit_color(rgb, tmp_path, name):
    samples = rgb[..., ::-1].astype(np.uint16) << 2
    if name.startswith("alpha"):
        samples = np.dstack([samples, np.full(rgb.shape[:2], 65535, np.uint16)])
    cv2.imwrite(str(tmp_path / name), samples)
    with Image.open(tmp_path / name) as image:
        for source in (tmp_path / name, image, image):
            assert np.array_equal(as_pixels(source), rgb)


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize(
    ("compression", "planar"), [(None, "contig"), ("zlib", "contig"), (None, "separate")]
)
def test_read_pages_decodes_16_bit_tiff_layouts(rgb, tmp_path, byte_order, compression, planar):
    samples = np.stack([rgb, rgb[::-1]]).astype(np.uint16) << 4
    samples = samples if planar == "contig" else np.moveaxis(samples, 3, 1)
    options = {"byteorder": byte_order, "compression": compression, "planarconfig": planar}
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", **options)
    actual = [page.pixels for page in read_pages(tmp_path / "a.tif")]
    assert np.array_equal(actual, [rgb, rgb[::-1]])


def test_as_pixels_raises_when_low_bytes_are_unreadable(rgb, tmp_path):
    samples = np.moveaxis(rgb, 2, 0).astype(np.uint16) << 2
    options = {"photometric": "rgb", "compression": "zlib", "planarconfig": "separate"}
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    with pytest.raises(ValueError, match="16-bit planar"):
        as_pixels(tmp_path / "a.tif")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_as_pixels_accepts_jpeg_only_when_all_but_end_marker_is_present(rgb, tmp_path, options):
    path = tmp_path / "a.jpg"
    Image.fromarray(rgb).save(path, **options)
    data, expected = path.read_bytes(), as_pixels(path)
    for length in (-1, -2):
        path.write_bytes(data[:length])
        assert np.array_equal(as_pixels(path), expected)
        assert np.array_equal(as_pixels(Image.open(io.BytesIO(data[:length]))), expected)
    marker_offsets = [data.rfind(marker) for marker in (b"\xff\xc4", b"\xff\xda", b"\xff\xd3")]
    for length in [*range(700, len(data) - 12, 301), *filter((0).__lt__, marker_offsets)]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"a\.jpg: cannot read"):
            as_pixels(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_as_pixels_ignores_pillow_size_limit(rgb, tmp_path, monkeypatch, name):
    Image.fromarray(rgb).save(tmp_path / name)
    expected = as_pixels(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(as_pixels(tmp_path / name), expected)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / name)


ANIMATIONS = ["a.gif", "a.png", "a.webp", "a.avif"]


def write_pages(path, gray):
    """Write three shifted copies of `gray` to `path` as pages or frames, and return them."""
    images = [Image.fromarray(np.roll(gray, 40 * index, 1)) for index in range(3)]
    options = {} if path.suffix == ".tif" else {"duration": [100, 250, 50], "loop": 0}
    images[0].save(path, save_all=True, append_images=images[1:], **options)
    return images


@pytest.mark.parametrize("name", [*ANIMATIONS, "a.tif"])
def test_read_pages_yields_every_page(gray, tmp_path, name):
    images = write_pages(tmp_path / name, gray)
    pages = list(read_pages(tmp_path / name))
    assert [page.frame for page in pages] == [0, 1, 2]
    assert [page.time for page in pages] == ([0, 0.1, 0.35] if name in ANIMATIONS else [None] * 3)
    for page, image in zip(pages, images, strict=True):
        assert np.abs(as_gray(page.pixels) - np.asarray(image, int)).mean() < 6
    with pytest.raises(ValueError, match="several pages"):
        as_pixels(tmp_path / name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*ANIMATIONS, "a.tif"])
def test_read_pages_raises_when_file_is_truncated(gray, tmp_path, name):
    write_pages(path := tmp_path / name, gray[:12, :50])
    data = path.read_bytes()
    for length in range(1, len(data) - 24, 5):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=name):
            list(read_pages(path))


@pytest.mark.parametrize("page_index", [0, 1])
def test_as_pixels_skips_tiff_thumbnail_and_mask(rgb, tmp_path, page_index):
    parts = [(rgb[::4, ::4], {"subfiletype": 1})]
    parts.insert(page_index, (rgb, {}))
    parts.append((rgb[..., 0] > 9, {"subfiletype": 4, "photometric": "mask"}))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples, options in parts:
            writer.write(samples, **options)
    assert np.array_equal(as_pixels(tmp_path / "a.tif"), rgb)
    assert read_image_header(tmp_path / "a.tif").size == (131, 90)


def test_as_pixels_skips_mpo_preview(rgb, tmp_path):
    image = Image.fromarray(rgb)
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    assert as_pixels(tmp_path / "a.jpg").shape == rgb.shape


def write_large_jpeg(path, orientation=1):
    """Write a face as a JPEG that `orientation` makes upright. Its sides are 1 modulo 8."""
    upright = Image.fromarray(astronaut()[:256, 100:356]).resize((1001, 977))
    names = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_90 TRANSVERSE ROTATE_270"
    methods = dict(enumerate((Image.Transpose[name] for name in names.split()), 2))
    stored = upright.transpose(methods[orientation]) if orientation > 1 else upright
    (exif := Image.Exif())[0x0112] = orientation
    stored.save(path, exif=exif, quality=90)
    return path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_large_jpeg_maps_reduced_pixels_to_upright_original(orientation, tmp_path):
    path = write_large_jpeg(tmp_path / "a.jpg", orientation)
    reduced = open_large_jpeg(path).decode_image(8)
    box = reduced.to_original_boxes(np.array([[10, 20, 110, 100]], np.float32))[0]
    expected = Image.fromarray(as_pixels(path)).reduce(8, box.astype(int).tolist())
    assert np.abs(reduced.pixels[20:100, 10:110] - np.array(expected, int)).mean() < 1.5


def test_detect_reduces_large_jpeg_in_every_interface(tmp_path, monkeypatch):
    path, detector = write_large_jpeg(tmp_path / "a.jpg", 6), cascado.load("face")
    full = detector.detect(as_pixels(path), min_size=200)
    reduced = detector.detect(path, min_size=200)
    assert len(full) == len(reduced) == 1
    assert 0 < np.abs(reduced.xyxy - full.xyxy).max() < 0.05 * np.ptp(full.xyxy[0, 1::2])
    in_region = detector.detect(path, min_size=200, region=(0, 0, 1001, 977))
    np.testing.assert_array_equal(in_region.xyxy, full.xyxy)
    (drawn,) = cascado.detect_batch(detector, path, min_size=200, keep_pixels=True)
    assert drawn.pixels.shape == (977, 1001, 3)

    monkeypatch.setattr("cascado.images.reduction.as_pixels", None)
    (result,) = cascado.detect_batch(detector, path, min_size=200)
    assert result.size == (1001, 977)
    data = cascado.Dataset([cascado.Photo(path, full.xyxy, labelled_size=(1001, 977))], "face")
    ((_, evaluated_xyxy, _),) = cascado.metrics.detect_photos(detector, data, min_size=200)
    from_bytes = detector.detect(path.read_bytes(), min_size=200)
    (encoded,) = cascado.detect_batch(detector, [path.read_bytes()], min_size=200)
    inputs = read_inputs([path], detector.labels)
    (scanned,) = Scanner(detector, inputs, 200, None, None).scan_sources(inputs.sources, 1, 1)
    batch_xyxy = [it.detections.xyxy for it in (drawn, result, encoded)]
    for xyxy in (*batch_xyxy, evaluated_xyxy, from_bytes.xyxy, scanned.candidates.xyxy):
        np.testing.assert_array_equal(xyxy[:1], reduced.xyxy)


def test_detect_handles_damaged_large_jpeg_as_at_full_size(tmp_path):
    contents, detector = write_large_jpeg(tmp_path / "a.jpg").read_bytes(), cascado.load("face")
    assert len(detector.detect(contents[:-2], min_size=200)) == 1
    with pytest.raises(ValueError, match="truncated"):
        detector.detect(contents[: len(contents) // 2], min_size=200)
