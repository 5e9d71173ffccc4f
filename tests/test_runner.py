"""vkd-run. test_bad_input.py has the faults that it shares with Python."""

import io
import re
import resource
import subprocess

import numpy as np
import pytest
import torch

import vkdelegate as vkd
from tests.harness import RUNNER, Net, export, r, run_runner

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DTYPES = ["f2", "f4", "f8", "?", "i1", "u1", "i2", "i4", "i8", "c8", "c16"]


def runner(*arguments, **options):
    return subprocess.run([RUNNER, *arguments], capture_output=True, text=True, **options)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def flags(folder, flag, *contents):
    paths = [folder / f"{flag} {index} ü.npy" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else npy(content))
    return [word for path in paths for word in (f"--{flag}", path)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Adds its input to a sum that starts at 0. Gives that, and 3,000 flags."""

    def model(s, x):
        s.total.add_(x)
        return s.total.clone(), (s.total > 2).int().repeat(500, 1)

    folder = tmp_path_factory.mktemp("модель и 数据")
    export(Net(model, total=torch.zeros(2, 3)), (r(2, 3),)).save(folder / "ein Modell.vkd")
    return [folder / "ein Modell.vkd", *flags(folder, "input", X)]


OVER = np.tile(X > 2, (500, 1)).astype(np.int32)


def test_help_version_and_devices():
    words = re.findall(r"^  (--\S+)", runner("--help", check=True).stdout, re.MULTILINE)
    assert {"--input", "--expect", "--repeat", "--profile", "--device"} < set(words)
    assert re.fullmatch(r"vkd-run \d+\.\d+\.\d+\n", runner("--version").stdout)
    lines = [f"{device.index}: {device.name}; {device.driver}" for device in vkd.devices()]
    assert runner("--list-devices").stdout.splitlines() == lines


def test_every_form_of_npy_is_read(tmp_path):
    grid = np.arange(1, 25).reshape(2, 3, 4) % 7
    arrays = [
        form(values.astype(np.dtype(dtype).newbyteorder(order)))
        for dtype in DTYPES
        for values in [grid + 1j * grid[::-1] if dtype[0] == "c" else grid]
        for order in "<>"
        for form in (np.asarray, np.asfortranarray, lambda x: x[1, 1, 1, ...], lambda x: x[:, :0])
    ]
    native = [array.astype(array.dtype.newbyteorder("="), order="C") for array in arrays]
    tensors = tuple(map(torch.from_numpy, native))
    export(lambda *xs: (*xs, xs[8] + 1), tensors).save(tmp_path / "m.vkd")
    files = [npy(array, (index % 3 + 1, 0)) for index, array in enumerate(arrays)]
    process = runner(
        tmp_path / "m.vkd",
        *flags(tmp_path, "input", *files),
        *flags(tmp_path, "expect", *files, native[8] + 1),
        f"--output-dir={tmp_path / 'ä b/c'}",
    )
    assert (process.returncode, process.stderr) == (0, "")
    for index, want in enumerate([*native, native[8] + 1]):
        got = np.load(tmp_path / f"ä b/c/output_{index}.npy")
        np.testing.assert_array_equal(got, want, strict=True)


def npz():
    file = io.BytesIO()
    np.savez(file, x=X)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (npz(), "it is a .npz archive"),
        (npy(X)[:-1], "it is truncated: it has 23 bytes of data, and its shape needs 24"),
        (npy(X) * 2, "it has more than the 24 bytes"),
        (np.array(["text"]), "its dtype '<U4' is not supported"),
        (np.array([None]), "its dtype '|O' is not supported"),
        (X.astype(np.uint32), "its dtype '<u4' is not supported"),
        (np.zeros(2, [("shape", "f4")]), "it holds records, not numbers"),
        (np.zeros([1] * 17), "it has more than 16 axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_npy_that_cannot_be_read(saved, tmp_path, content, cause):
    given = flags(tmp_path, "input", content)
    process, _ = run_runner(tmp_path, saved[0], *given)
    assert process.returncode == 1
    assert process.stderr.startswith(f"vkd-run: cannot read '{given[1]}': {cause}")


def test_repeats_and_a_profile_start_from_the_exported_state(saved, tmp_path):
    process, outputs = run_runner(tmp_path, *saved, "--repeat", "3", "--profile")
    np.testing.assert_array_equal(outputs[0], X)
    place, _, timing, _, *rows, total = process.stdout.splitlines()
    assert place == f"{vkd.devices()[0].name}, target portable"
    median, least, most = map(float, re.findall(r"(\S+) ms", timing))
    assert timing.startswith("3 more")
    assert 0 < least <= median <= most
    assert sum(int(row.split()[2]) for row in rows if "aten." in row) == int(total.split()[2])
    assert int(total.split()[2]) == len(vkd.load(saved[0]).profile(X))


NEAR, NAN = X + np.float32(2**-6), np.where(X == 4, np.nan, X)


@pytest.mark.parametrize(
    ("expected", "options", "code", "words"),
    [
        ([X, OVER], [], 0, "output 1 is as expected"),
        ([NEAR, OVER], [], 3, "6 of 6 values differ; [0, 0] is 0, expected 0.015625"),
        ([NEAR, OVER], ["--atol", "0.02"], 0, "the largest error is 0.015625"),
        ([NEAR, OVER], ["--rtol=0.01"], 3, "2 of 6 values differ"),
        ([NAN, OVER], ["--atol", "9"], 3, "1 of 6 values differ; [1, 1] is 4, expected nan"),
        ([X + np.inf, OVER], [], 3, "expected inf"),
        ([X, OVER + 1], ["--atol", "9"], 3, "output 1 is not as expected: 3000 of 3000"),
        ([X.T, OVER], [], 3, "float32 of shape [2, 3], expected float32 of shape [3, 2]"),
        ([X], [], 1, "the model has 2 outputs, and --expect names 1"),
        ([X, OVER], ["--rtol", "-1"], 2, "--rtol needs a number that is not negative"),
        ([], ["--repeat", "2x"], 2, "--repeat needs a whole number"),
        ([], [], 2, "--output-dir is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_comparison_sets_the_exit_code(saved, tmp_path, expected, options, code, words):
    process = runner(*saved, *flags(tmp_path, "expect", *expected), *options)
    assert process.returncode == code
    assert words in (process.stderr if code else process.stdout)


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def test_a_failure_leaves_the_folder_as_it_was(saved, tmp_path):
    (tmp_path / "output_0.npy").write_bytes(b"old")
    (tmp_path / "output_1.npy").mkdir()
    before = contents(tmp_path)
    process = runner(*saved, "--output-dir", tmp_path)
    assert process.returncode == 1
    assert process.stderr.endswith("output_1.npy': it is a directory\n")
    assert contents(tmp_path) == before

    (tmp_path / "output_1.npy").rmdir()
    runner(*saved, "--output-dir", tmp_path, check=True)
    assert contents(tmp_path).keys() == before.keys()
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), X)


def test_a_full_disk_leaves_no_output(saved, tmp_path, monkeypatch):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    monkeypatch.setenv("MESA_SHADER_CACHE_DISABLE", "true")  # the limit is for the outputs alone
    monkeypatch.setenv("VKD_VALIDATE", "0")
    process = runner(*saved, "--output-dir", tmp_path / "new/out", preexec_fn=limit)
    assert process.returncode == 1
    assert process.stderr.endswith("output_1.npy': File too large\n")
    assert contents(tmp_path) == {}


def test_a_sequence_keeps_the_state_and_a_dicts_keys_name_files(tmp_path):
    def forward(s, x):
        total = s.total.add_(x) * 1
        return {"total": total, "../up": [x * 2], "OUTPUT_0": -x}

    export(Net(forward, total=torch.zeros(2)), (r(2),)).save(model := tmp_path / "model.vkd")
    steps = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(3, 2))
    process, _ = run_runner(
        tmp_path, model, "--sequence", "--named", "--repeat", "2", inputs=[steps]
    )
    assert process.returncode == 0, process.stderr
    written = {path.stem: np.load(path).tolist() for path in (tmp_path / "out").iterdir()}
    assert written.keys() == {"total", "_._up.0", "output_2"}
    assert written["total"] == steps.cumsum(0).tolist()
    process, _ = run_runner(tmp_path, model, "--sequence", inputs=[steps[:0]])
    assert "first axes of one size, at least 1" in process.stderr
