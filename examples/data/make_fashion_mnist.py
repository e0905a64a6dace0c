"""Rebuilds fashion_mnist.zip from a folder that holds the four original IDX files."""

import argparse
import gzip
import zipfile
from collections import Counter
from pathlib import Path

PIXELS = 28 * 28
IMAGES_HEADER = 16
LABELS_HEADER = 8


def first_of_each_class(folder: Path, prefix: str, count: int) -> tuple[bytes, bytes]:
    """The pixels and labels of the first `count` images of each class, in their original order."""
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    seen: Counter[int] = Counter()
    kept_pixels, kept_labels = bytearray(), bytearray()
    for index, label in enumerate(labels[LABELS_HEADER:]):
        seen[label] += 1
        if seen[label] <= count:
            start = IMAGES_HEADER + index * PIXELS
            kept_pixels += images[start : start + PIXELS]
            kept_labels.append(label)
    return bytes(kept_pixels), bytes(kept_labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    # LibTorch's archive reader asks for the version record.
    records = {"version": b"3\n"}
    records["train_images"], records["train_labels"] = first_of_each_class(folder, "train", 700)
    records["test_images"], records["test_labels"] = first_of_each_class(folder, "t10k", 150)
    with zipfile.ZipFile(Path(__file__).with_name("fashion_mnist.zip"), "w") as archive:
        for name, data in records.items():
            entry = zipfile.ZipInfo(f"fashion_mnist/{name}")
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=9)


if __name__ == "__main__":
    main()
