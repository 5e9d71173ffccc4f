"""Signals, forks, threads, full disks and bad caches; and what the library weighs and needs."""

import os
import re
import resource
import signal
import stat
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch._higher_order_ops import while_loop

import vkdelegate as vkd
from tests.harness import RUNNER, Net, export, r
from tests.program_files import Unpacked, integer
from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.runtime import native

ONES = np.ones(4, np.float32)


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    """Doubles its input until the sum is 100. With zeros, it never ends."""
    path = tmp_path_factory.mktemp("programs") / "doubling.vkd"
    export(
        lambda x: while_loop(lambda x: x.sum() < 100, lambda x: (x * 2,), (x,))[0], (r(4),)
    ).save(path)
    return path


def in_child(script, path):
    """What a script prints that has `module`, and no torch. A hang fails the test."""
    start = """
        import os, signal, sys, threading, time
        import numpy as np, vkdelegate as vkd
        signal.signal(signal.SIGINT, signal.default_int_handler)
        module, ones = vkd.load(sys.argv[1]), np.ones(4, np.float32)
        def soon(action):
            threading.Timer(0.2, action).start()
        def press_ctrl_c():
            os.kill(os.getpid(), signal.SIGINT)
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script), path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.splitlines()


def test_ctrl_c_stops_an_endless_loop_while_other_threads_run(doubling, driver):
    script = """
        sys.setswitchinterval(1000)  # so the timer runs only if the call lets go of the GIL
        for call in (module, module.profile):
            try:
                soon(press_ctrl_c)
                call(0 * ones)
            except KeyboardInterrupt:
                print(module(ones)[0], module.statistics().dispatches > 0)
    """
    assert in_child(script, doubling) == ["32.0 True"] * 2


def test_ctrl_c_stops_a_long_run_between_its_submissions(tmp_path):
    file = Unpacked(bytes(export(lambda x: x.repeat(1 << 18).sin().sum(), (r(4),))))
    slowest = file.dispatches[0]
    slowest.repeats, slowest.cost = integer(file.delegate, 5000), integer(file.delegate, 3 * 10**9)
    (tmp_path / "long.vkd").write_bytes(bytes(file))
    script = """
        try:
            soon(press_ctrl_c)
            module(ones)
        except KeyboardInterrupt:
            print(module.statistics().submissions)
    """
    (submissions,) = in_child(script, tmp_path / "long.vkd")
    assert 0 < int(submissions) < 2500


def test_ctrl_c_anywhere_in_a_call_leaves_the_module_usable(doubling):
    script = """
        class Stop(Exception): ...
        def stop(*_): raise Stop
        signal.signal(signal.SIGALRM, stop)
        for turn in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (turn + 1))
                while True:
                    module(100 * ones)
            except Stop:
                assert module(30 * ones)[0] == 30
        other = threading.Thread(target=lambda: print(module(ones)[0]))
        other.start()
        other.join()
    """
    assert in_child(script, doubling) == ["32.0"]


def test_ctrl_c_ends_the_runner_without_output(doubling, tmp_path):
    np.save(tmp_path / "x.npy", 0 * ONES)
    command = [RUNNER, doubling, "--input", tmp_path / "x.npy", "--output-dir", tmp_path / "out"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert not (tmp_path / "out").exists()


def test_use_after_fork_is_an_error(doubling, driver):
    script = """
        def try_all():
            for use in (lambda: module(ones), module.reset, lambda: vkd.load(sys.argv[1])):
                try:
                    use()
                except vkd.Error as error:
                    print(str(error).partition(",")[0], flush=True)
            module.close()
        def fork_and_interrupt():
            if os.fork() == 0:
                try_all()
                os._exit(0)
            print(os.wait()[1])
            press_ctrl_c()
        try:
            soon(fork_and_interrupt)  # while the main thread holds the module
            module(0 * ones)
        except KeyboardInterrupt:
            print(module(ones)[0], flush=True)
        module.close()
        if os.fork() == 0:
            print(vkd.load(sys.argv[1])(ones)[0], flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    refusal = "this process was forked while a module was loaded"
    assert in_child(script, doubling) == [*[refusal] * 3, "0", "32.0", "32.0", "0"]


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "separate"])
def test_four_threads_make_200_calls_each(driver, shared):
    program = export(Net(lambda s, x: x * 3 + s.offset, offset=torch.arange(4.0)), (r(4),))
    one = vkd.load(program)

    def work(thread):
        module = one if shared else vkd.load(program)
        values = range(thread * 200, thread * 200 + 200)
        right = sum(np.array_equal(module(v * ONES), 3 * v + np.arange(4)) for v in values)
        return right, module.statistics().dispatches >= 200

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [(200, True)] * 4


def test_loading_again_leaves_no_file_or_thread(doubling, driver):
    script = """
        module.close()
        for _ in range(2):
            with vkd.load(sys.argv[1]) as module:
                module(ones)
            time.sleep(0.2)  # a thread is still listed for a moment after it was joined
            print(len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
    """
    first, second = in_child(script, doubling)
    assert first == second


def test_a_wrong_time_limit(doubling, monkeypatch):
    monkeypatch.setenv("VKD_TIMEOUT_MS", "1s")
    with pytest.raises(vkd.LoadError, match="VKD_TIMEOUT_MS is '1s', expected a whole number"):
        vkd.load(doubling)


def test_a_path_is_not_cut_at_a_null_character(doubling):
    with pytest.raises(vkd.LoadError, match="null character"):
        vkd.load(f"{doubling}\0.old")


@pytest.fixture
def full_disk():
    """Calls a function while no file can grow beyond 64 bytes."""

    def call(function, *args):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, before[1]))
        try:
            return function(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return call


def test_saving_keeps_the_old_file_or_its_permissions(tmp_path, full_disk):
    program, path = export(lambda x: x + 1, (r(2),)), tmp_path / "m.vkd"
    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(vkd.Error, match=r"m\.vkd': File too large"):
        full_disk(program.save, path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("m.vkd", b"old")]
    program.save(path)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (bytes(program), 0o600)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(vkd.Error, match="pipe': it is not a regular file"):
        program.save(tmp_path / "pipe")


def test_a_bad_shader_cache_only_costs_time(tmp_path, monkeypatch, full_disk):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))
    glslang, folder = Glslang(), tmp_path / "spirv"
    sources = [f"#version 450\nlayout(local_size_x = {n}) in;\nvoid main() {{}}" for n in (1, 2)]
    codes = dict(zip(sources, map(glslang._run, sources), strict=True))
    monkeypatch.setattr(glslang, "_run", codes.get)

    assert full_disk(glslang.compile, sources[0]) == codes[sources[0]]
    assert not list(folder.iterdir())
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(glslang.compile, sources * 8)) == [*codes.values()] * 8
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    first.unlink()
    first.mkdir()  # which can be neither read nor replaced, even by root
    assert glslang.compile_all(sources) == codes


def test_a_bad_pipeline_cache_only_costs_time(doubling, driver, tmp_path, monkeypatch):
    other = export(lambda x: x + 1, (r(4),))
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))
    folder = tmp_path / "pipelines"

    def run(_=None):
        return vkd.load(doubling)(ONES)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [32] * 4
    (entry,) = folder.iterdir()
    vkd.load(other)
    (foreign,) = set(folder.iterdir()) - {entry}
    entry.write_bytes(foreign.read_bytes())
    assert run() == 32
    assert entry.read_bytes() != foreign.read_bytes()
    entry.unlink()
    entry.mkdir()
    assert run() == 32
    assert set(folder.iterdir()) == {entry, foreign}


def test_the_library_needs_only_the_c_and_cxx_runtimes_and_exports_only_its_api(tmp_path):
    folder = native.library_path().parent
    command = ["readelf", "--wide", "--dynamic", "--dyn-syms", native.library_path()]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    needed = set(re.findall(r"Shared library: \[(?:lib)?([a-z_+]+)", listing))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "ld", "stdc++", "gcc_s"}
    exported = re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", listing)
    declared = re.findall(r"VKD_API [^(#]*?(vkd_\w+)\(", (folder / "vkdelegate.h").read_text())
    assert sorted(exported) == sorted(declared)
    subprocess.run(["strip", native.library_path(), "-o", tmp_path / "stripped"], check=True)
    assert (tmp_path / "stripped").stat().st_size <= 600_000
