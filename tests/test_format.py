"""Packs: how small they make a file, what a load reads of them, and damaged ones."""

import dataclasses
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import vkdelegate as vkd
from tests.harness import r
from tests.program_files import Unpacked
from vkdelegate.backend.targets import PORTABLE
from vkdelegate.program import packs, spirv
from vkdelegate.program.container import Reader
from vkdelegate.program.tables import schema, table
from vkdelegate.tools.inspection import contents

X = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def data():
    return bytes(vkd.export(nn.Linear(3, 2), (r(2, 3),), targets=["lavapipe22", "portable"]))


def pack_of(file, key):
    (pack,) = (p for p in file.program.packs if any(each.key == key for each in p.members))
    return pack


# Heads of short instructions, small ids, and words at both ends of the range.
WORDS = st.lists(
    st.integers(0, 6).map(lambda count: count << 16 | 61)
    | st.integers(0, 200)
    | st.integers(2**32 - 70, 2**32 - 1)
    | st.integers(0, 2**32 - 1),
    max_size=60,
)


@given(WORDS)
def test_any_words_survive_the_coding(words):
    code = np.array(words, "<u4").tobytes()
    assert spirv.decode(spirv.encode(code)) == code


@given(words=WORDS)
def test_the_runtime_decodes_what_python_codes(data, words):
    """It checks each blob's checksum, and only then finds that this one is no table."""
    file, code = Unpacked(data), np.array([2**31, *words], "<u4").tobytes()
    file.program.partitions[0].blob = file.add_pack(code, is_spirv=True)
    with pytest.raises(vkd.LoadError, match="its structure is invalid"):
        vkd.load(file.with_the_old_delegate())


def test_the_coding_of_real_shaders_pays():
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU6(), nn.Conv2d(32, 64, 1))
    reader = Reader(bytes(vkd.export(model, (r(1, 8, 16, 16),), targets=["swiftshader"])))
    (pack,) = (each for each in reader.program.packs if each.coding == schema.Coding.Spirv)
    words = b"".join(reader.blob(member.key) for member in pack.members)
    assert len(reader.blob(pack.blob)) < len(zstandard.compress(words, 9)) / 2


def test_targets_and_partitions_share_their_shaders():
    def shaders(layers, targets):
        model = nn.Sequential(*(each for _ in range(layers) for each in (nn.GELU(), nn.Tanh())))
        with pytest.warns(UserWarning, match="on the host"):
            program = vkd.export(
                model, (r(64),), targets=targets, skip_ops=[torch.ops.aten.tanh.default]
            )
        tables = Reader(bytes(program)).program
        assert len(tables.partitions) == layers
        return [len(p.members) for p in tables.packs if p.coding == schema.Coding.Spirv]

    copies = [dataclasses.replace(PORTABLE, name=f"copy{i}") for i in range(3)]
    assert shaders(3, copies) == shaders(1, ["portable"]) == [1]


def test_a_load_decompresses_only_its_own_targets_shaders(data):
    file = Unpacked(data)
    notes, foreign = file.delegate.notes, file.dispatches[-1].shader
    pack_of(file, notes).blob = pack_of(file, foreign).blob = file.add(b"no zstd frame")
    assert np.array_equal(
        vkd.load(file, target="portable")(X), vkd.load(data, target="portable")(X)
    )
    with pytest.raises(vkd.LoadError, match="a pack is not one zstd frame"):
        vkd.load(file, target="lavapipe22")


def test_the_saved_file_of_version_2_is_read_whole():
    path = Path(__file__).parent / "formats/v2.vkd"
    reader, found = Reader(path.read_bytes()), contents.read(path)
    assert found.format_version == 2
    assert found.shaders
    assert all("void main()" in source for source in found.shaders)
    shaders = [
        m for p in reader.program.packs if p.coding == schema.Coding.Spirv for m in p.members
    ]
    assert {reader.blob(each.key)[:4] for each in shaders} == {b"\x03\x02\x23\x07"}


def test_a_large_group_is_cut_into_several_packs():
    blobs = {key: packs.Packed(bytes([key]) * (3 << 20), "group") for key in range(3)}
    unpacked = [packs.decompress(*each) for each in packs.compress(blobs)]
    assert unpacked == [{0: blobs[0].data, 1: blobs[1].data}, {2: blobs[2].data}]


def claiming(nbytes):
    """A frame of one byte, whose header says otherwise."""
    return struct.pack("<IBQ", 0xFD2FB528, 0xE0, nbytes) + b"\x09\0\0x"


def with_broken_block(frame):
    start = zstandard.frame_header_size(frame) + 3
    return frame[:start] + b"\xff" * (len(frame) - start)


def refused_by_all(file, message):
    data = file.with_the_old_delegate()
    with pytest.raises(vkd.LoadError, match=message):
        vkd.load(data)
    with pytest.raises(vkd.LoadError, match=r"damaged|the limit is"):
        contents.read(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: b"", "not one zstd frame"),
        (lambda frame: frame[:-1], "not one zstd frame"),
        (lambda frame: frame + frame, "not one zstd frame"),
        (lambda frame: b"\x27" + frame[1:], "not one zstd frame"),
        (lambda frame: claiming(2**42), "does not have the size of its blobs"),
        (lambda frame: zstandard.compress(b"less"), "does not have the size of its blobs"),
        (with_broken_block, "cannot be decompressed"),
        (
            lambda frame: zstandard.compress(bytes(zstandard.frame_content_size(frame))),
            "the checksum of a compressed blob",
        ),
    ],
)
def test_a_wrong_frame(data, change, message):
    file = Unpacked(data)
    pack = pack_of(file, file.program.partitions[0].blob)
    pack.blob = file.add(change(file.blobs[pack.blob]))
    refused_by_all(file, message)


@pytest.mark.parametrize(
    ("nbytes", "message"),
    [
        (2**30, "does not have the size of its blobs"),
        (2**30 + 1, "has 1073741825 bytes in one pack, and the limit is 1073741824"),
        (2**42, "bytes in one pack, and the limit is 1073741824"),
        (2**64 - 1, "bytes in one pack"),
    ],
)
def test_an_absurd_size_on_which_frame_and_table_agree(data, nbytes, message):
    file = Unpacked(data)
    pack = pack_of(file, file.program.partitions[0].blob)
    pack.blob = file.add(claiming(nbytes))
    pack.members[-1].nbytes = pack.members[-1].codedBytes = nbytes - sum(
        member.nbytes for member in pack.members[:-1]
    )
    refused_by_all(file, message)


def resize(pack, by):
    for member in pack.members:
        member.nbytes += by


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pack: setattr(pack, "blob", 1), "a pack is missing"),
        (lambda pack: setattr(pack, "blob", pack.members[0].key), "a pack is missing"),
        (lambda pack: setattr(pack, "coding", 9), "unknown coding"),
        (lambda pack: setattr(pack, "coding", schema.Coding.Plain), "does not fit its coding"),
        (lambda pack: pack.members.append(pack.members[0]), "two blobs have one key"),
        (lambda pack: pack.members.append(table("Member", key=pack.blob)), "two blobs have one"),
        (lambda pack: resize(pack, 2**42), "does not fit its coding"),
        (lambda pack: resize(pack, 1), "does not fit its coding"),
        (lambda pack: resize(pack, 4), "coding ends early"),
        (lambda pack: resize(pack, -4), "coding goes on after its end"),
    ],
)
def test_a_wrong_pack_of_shaders(data, change, message):
    file = Unpacked(data)
    change(pack_of(file, file.dispatches[-1].shader))
    with pytest.raises(vkd.LoadError, match=message):
        vkd.load(file, target="lavapipe22")


@pytest.mark.parametrize(("version", "message"), [(1, "wrong format version"), (3, "format.* 3")])
def test_another_version_in_the_header(data, version, message):
    for read in (vkd.load, contents.read):
        with pytest.raises(vkd.LoadError, match=message):
            read(data[:8] + bytes([version]) + data[9:])
