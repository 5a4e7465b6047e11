"""Writes valid inputs for each fuzz target to FOLDER/TARGET/, for libFuzzer to mutate."""

import gzip
import io
import json
import struct
import sys
import tarfile
from pathlib import Path


def field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2, len(payload)]) + payload


def example(label_list: bytes) -> bytes:
    image = field(1, b"image/encoded") + field(2, field(1, field(1, b"pixels")))
    label = field(1, b"image/class/label") + field(2, field(3, label_list))
    return field(1, field(1, image) + field(1, label))


def masked_crc(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(payload: bytes, claimed_length: int | None = None) -> bytes:
    length = struct.pack("<Q", claimed_length or len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def archive(flavour: int) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=flavour) as tar:
        for extension, data in (("jpg", b"pixels"), ("cls", b"3")):
            member = tarfile.TarInfo(f"{'long' * 30}/a.{extension}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()[:5120]


def idx(*sizes: int, data: bytes) -> bytes:
    return struct.pack(f">xxBB{len(sizes)}I", 8, len(sizes), *sizes) + data


def idx_pair(labels: bytes, images: bytes) -> bytes:
    return bytes([len(labels)]) + labels + images


def safetensors(rows: int) -> bytes:
    tensors = {
        "__metadata__": {"model": "resnet18"},
        "weight": {"dtype": "F32", "shape": [rows, 2], "data_offsets": [0, 16]},
        "half": {"dtype": "F16", "shape": [2], "data_offsets": [16, 20]},
        "brain": {"dtype": "BF16", "shape": [2], "data_offsets": [20, 24]},
        "count": {"dtype": "I64", "shape": [], "data_offsets": [24, 32]},
    }
    header = json.dumps(tensors).encode()
    return struct.pack("<Q", len(header)) + header + bytes(32)


def seeds() -> dict[str, list[bytes]]:
    examples = [example(field(1, b"\x07")), example(b"\x08\x07")]
    shard = b"".join(map(record, examples))
    labels, images = idx(2, data=b"\0\1"), idx(2, 2, 2, data=bytes(8))
    return {
        "cifar": [bytes(3073), bytes(2 * 3074)],
        "example": examples,
        "idx": [
            idx_pair(labels, images),
            idx_pair(gzip.compress(labels, mtime=0), gzip.compress(images, mtime=0)),
            idx_pair(labels, idx(2, 30000, 30000, data=b"")),
        ],
        "list": [
            b"a.jpg 0\r\nb c.png\t1.0\n# note\n",
            b'Title\nid,path,label\n0,a.jpg,"x, ""y"""\n1,"b.png",z\n',
            b'\xef\xbb\xbfpath;kind\n"a.jpg";cat;;\n',
        ],
        "safetensors": [safetensors(2), safetensors(2**30), safetensors(2**63 - 1)],
        "tar": [archive(form) for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)],
        "tfrecord": [shard, gzip.compress(shard, mtime=0), record(b"", 900_000_000), record(b"", 2**64 - 1)],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True)
        for number, contents in enumerate(inputs):
            (folder / str(number)).write_bytes(contents)
