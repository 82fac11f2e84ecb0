"""The compiled backend's cache, on awkward file systems and in awkward states."""

import errno
import fcntl
import os
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from colld.pytorch import _build, _cache
from ranks import wait_until

MODULE = b"a compiled module" * 1000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(_cache, "_PULSE_SECONDS", 0.01)
    return tmp_path / "colld/pytorch"


def fetch(make=lambda: MODULE):
    path = _cache.fetch("m.so", make)
    assert path.read_bytes().startswith(MODULE)
    return path


def refuse(*_):
    raise OSError(errno.ENOTSUP, "not on this file system")


def test_one_of_many_compiles_without_locks_or_links(folder, monkeypatch):
    for module, name in [(fcntl, "flock"), (fcntl, "lockf"), (os, "link")]:
        monkeypatch.setattr(module, name, refuse)
    compiles = []

    def make():
        compiles.append(1)
        wait_until((folder / "m.claim").read_bytes)
        return MODULE

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, [make] * 8)) == {folder / "m.so"}
    assert (compiles, os.listdir(folder)) == ([1], ["m.so"])


def test_hosts_that_compile_at_once_keep_the_first_file(folder, monkeypatch):
    monkeypatch.setattr(_cache, "_take", lambda claim: None)
    started, first_is_in = threading.Event(), threading.Event()

    def slow():
        started.set()
        first_is_in.wait()
        return MODULE + b"later"

    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(fetch, slow)
        started.wait()
        inode = fetch().stat().st_ino
        first_is_in.set()
        assert later.result().stat().st_ino == inode


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:5000], lambda b: b"\0" + b[1:]])
def test_a_damaged_file_and_a_dead_compilers_claim_are_replaced(folder, monkeypatch, damage):
    monkeypatch.setattr(_cache, "_ABANDONED_SECONDS", 0.05)
    path = fetch()
    path.write_bytes(damage(path.read_bytes()))
    (folder / "m.claim").write_text("left behind")
    assert fetch() == path
    assert fetch(make=pytest.fail) == path


def test_a_cache_that_cannot_be_written_gives_way_to_a_private_folder(folder, tmp_path):
    folder.parent.write_text("not a folder")
    fallback = fetch().parent
    assert fallback.parent == tmp_path / "tmp"
    fallback.chmod(0o777)
    with pytest.raises(_build.BuildError, match=r"others can write.*XDG_CACHE_HOME"):
        _build.build()


def test_a_noexec_cache_is_copied_from(folder, tmp_path, monkeypatch):
    kept = fetch()
    flags = {kept: os.ST_NOEXEC}
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=flags.get(path, 0)))
    assert fetch(make=pytest.fail).is_relative_to(tmp_path / "tmp")


def test_a_module_that_this_host_cannot_load_is_compiled_again(folder, monkeypatch):
    def load(path):
        if not path.read_bytes().startswith(MODULE):
            raise ImportError("it needs a newer C library")
        return path

    monkeypatch.setattr(_build, "_compile", iter([b"for another system", MODULE]).__next__)
    monkeypatch.setattr(_build, "_import", load)
    assert _build.load() == _build.load() != _build.build()


def test_a_failed_compiler_is_noticed_with_sigchld_ignored(folder, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(_build.BuildError, match="does not compile"):
            _build.build()
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert os.listdir(folder) == []


def test_an_older_pytorch_gets_one_sentence(folder, monkeypatch):
    monkeypatch.setattr(_build.torch, "__version__", "2.7.1+cu126")
    with pytest.raises(_build.BuildError) as failure:
        _build.build()
    assert str(failure.value) == "colld needs PyTorch 2.8 or newer, but this is 2.7.1+cu126"
