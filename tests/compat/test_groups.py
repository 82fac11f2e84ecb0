"""Programs, libraries and daemons of both builds work together."""

import contextlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import pytest

from builds import BUILDS, OLD_SOURCE, RANK, Word, collctl, daemon, job, run

# Each word is a daemon, with the libraries of its ranks after the colon. The first one coordinates.
ONE_BUILD_OF_DAEMON = [
    "new:old,old,old",
    "old:new,new,new",
    "new:new,old,new,old",
    "new:old,new,new",
    "old:old,new,new,old",
    "new:old,old new:new,new",
    "old:new,new old:new,new",
]
BOTH_BUILDS_OF_DAEMON = [
    "old:old,new new:old,new",
    "new:new,new old:old,old",
    "old:new new:new new:new",
    "new:new old:old new:old old:new",
]


def run_group(layout: str, command: Sequence[Word], flags: Sequence[Word] = ()) -> None:
    with contextlib.ExitStack() as stack:
        ranks = []
        for word in layout.split():
            age, libraries = word.split(":")
            host = stack.enter_context(daemon(age, *flags))
            ranks += [(library, host) for library in libraries.split(",")]
        stack.enter_context(job(ranks, ranks[0][1], *command))


@pytest.mark.parametrize("age", BUILDS)
@pytest.mark.parametrize("program", ["rank", "bin/collctl", "examples/train"])
def test_an_old_program_loads_the_library_that_it_is_given(program: str, age: str) -> None:
    folder = BUILDS[age] / "lib"
    assert f"=> {folder}/libcolld" in run(
        "ldd", BUILDS["old"] / program, LD_LIBRARY_PATH=str(folder)
    )


@pytest.mark.parametrize("layout", ONE_BUILD_OF_DAEMON + BOTH_BUILDS_OF_DAEMON)
def test_every_call_gives_the_right_values(layout: str) -> None:
    run_group(layout, [RANK])


@pytest.mark.parametrize("layout", ["old:new,new", "old:new new:new", "new:new old:new"])
def test_an_older_daemon_serves_ranks_that_give_labels(layout: str) -> None:
    run_group(layout, [BUILDS["new"] / "compat/labelled"])


@pytest.mark.parametrize("encrypt_data", ["yes", "no"])
@pytest.mark.parametrize("layout", BOTH_BUILDS_OF_DAEMON[:2])
def test_both_daemons_meet_with_old_certificates(
    layout: str, encrypt_data: str, tmp_path: Path
) -> None:
    collctl("old", "certs", tmp_path, "host")
    run_group(layout, [RANK], [*tls_flags(tmp_path, "host"), "--encrypt-data", encrypt_data])


def test_both_daemons_meet_on_ucx(monkeypatch: pytest.MonkeyPatch) -> None:
    """The new daemons use one of UCX's interfaces with each other, and another with the old."""
    if any(b"libucp.so" not in (build / "bin/colld").read_bytes() for build in BUILDS.values()):
        pytest.skip("both builds need UCX (libucx-dev)")
    monkeypatch.setenv("UCX_TLS", "tcp")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    run_group("old:new new:new new:new", [RANK], ["--transport", "ucx"])


def test_an_old_authority_signs_a_new_host(tmp_path: Path) -> None:
    collctl("old", "certs", tmp_path, "first")
    collctl("new", "certs", tmp_path, "second")
    with (
        daemon("old", *tls_flags(tmp_path, "first")) as first,
        daemon("new", *tls_flags(tmp_path, "second")) as second,
        job([("old", first), ("new", second)], first, BUILDS["old"] / "examples/all_reduce"),
    ):
        pass


def tls_flags(folder: Path, host: str) -> list[str]:
    files = {"ca": "ca.pem", "cert": f"{host}.pem", "key": f"{host}.key"}
    return [f"--tls-{setting}={folder / name}" for setting, name in files.items()]


@pytest.mark.parametrize(
    ("kind", "op"),
    [("bf16", "sum"), ("f16", "avg"), ("f64", "max"), ("i8", "prod"), ("u64", "bxor")],
)
def test_both_builds_reduce_alike(kind: str, op: str) -> None:
    """The benchmark fails on a wrong element."""
    bench = [BUILDS["old"] / "bin/collctl", "bench", "-d", kind, "-o", op]
    run_group(BOTH_BUILDS_OF_DAEMON[0], [*bench, "-e", "2M", "-f", "64", "-i", "1"])


@pytest.mark.parametrize("memory", [[], ["--heap"], ["--registered"]], ids=str)
@pytest.mark.parametrize("age", BUILDS)
def test_both_libraries_share_emulated_gpus(
    age: str, memory: list[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    """An emulator has the kernels of its own build, so it goes with the daemon.

    The ranks get the new one, which has more of the driver's calls.
    """
    if not all((build / "emulator").exists() for build in BUILDS.values()):
        pytest.skip("the emulator needs the CUDA Toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILDS[age] / "emulator"))
    driver = f"LD_PRELOAD={BUILDS['new'] / 'emulator/libcuda.so.1'}"
    bench = ["env", driver, BUILDS["old"] / "bin/collctl", "bench", "--cuda", *memory]
    run_group(f"{age}:old,new", [*bench, "-e", "2M", "-f", "64", "-i", "1"])


@pytest.mark.parametrize("call", ["all_reduce", "all_gather", "all_to_all"])
def test_gpus_meet_host_memory_on_an_old_daemon(call: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """The new daemon's batches are longer than all the slices that the old one keeps in flight."""
    if not (BUILDS["new"] / "emulator").exists():
        pytest.skip("the emulator needs the CUDA Toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILDS["new"] / "emulator"))
    first_two_on_gpus = ["sh", "-c", '[ $COLLD_RANK -ge 2 ] || set -- "$@" --cuda; exec "$@"', "-"]
    bench = [BUILDS["old"] / "bin/collctl", "bench", call, "-d", "bf16", "-b", "1M", "-e", "1M"]
    layout = "new:new,old old:old"
    run_group(layout, [*first_two_on_gpus, *bench, "-i", "1"], ["--chunk-size", "4K"])


def test_the_old_demo_runs_on_the_new_library_and_daemon(tmp_path: Path) -> None:
    """collctl takes the daemon that is beside it, and the library from ../lib."""
    for folder in "bin", "examples":
        shutil.copytree(BUILDS["old"] / folder, tmp_path / folder)
    shutil.copy(BUILDS["new"] / "bin/colld", tmp_path / "bin")
    (tmp_path / "lib").symlink_to(BUILDS["new"] / "lib")
    launch = [tmp_path / "bin/collctl", "run", "-n", "4", "--daemons", "2", "--"]
    assert run(*launch, tmp_path / "examples/all_reduce").count("the sum is 4\n") == 4
    trained = run(*launch, tmp_path / "examples/train", OLD_SOURCE / "README.md", "40")
    assert "the weights are equal on all 4 ranks" in trained
    table = json.loads(run(tmp_path / "bin/collctl", "bench", "-e", "1M", "-i", "1", "--json"))
    assert {row["wrong"] for row in table["results"]} == {0}
