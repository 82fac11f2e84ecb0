"""Each name that the last release offered is still there: the old set is a subset of the new."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from builds import BUILDS, OLD_SOURCE, RANK, collctl, colld, daemon, job, run, wait_until


def assert_kept(old: set[Any], new: set[Any]) -> None:
    assert old, "found nothing to compare"
    assert sorted(old - new) == []


def test_symbols() -> None:
    def exported(age: str) -> set[str]:
        lines = run("nm", "-D", "--defined-only", BUILDS[age] / "lib/libcolld.so.1").splitlines()
        return {line.split()[-1].replace("@@", "@") for line in lines}

    assert_kept(exported("old"), exported("new"))


def test_old_sources_compile_with_the_new_header() -> None:
    sources = [Path(__file__).with_name("rank.c"), *OLD_SOURCE.glob("client/examples/*.c")]
    run("cc", "-fsyntax-only", "-Werror", "-D_GNU_SOURCE", "-Iclient/include", *sources)


def test_flags() -> None:
    commands = re.findall(r"^  (\w+) ", collctl("old", "--help"), re.MULTILINE)
    commands.remove("devices")  # it has neither flags nor --help

    def flags(age: str) -> set[tuple[str, str]]:
        helps = {command: collctl(age, command, "--help") for command in commands}
        helps |= {"collctl": collctl(age, "--help"), "colld": colld(age, "--help")}
        pattern = r"(?<![\w-])--?[a-z][a-z-]*"
        return {(name, flag) for name, text in helps.items() for flag in re.findall(pattern, text)}

    assert_kept(flags("old"), flags("new"))


@pytest.mark.parametrize("name", ["cluster.conf", "every setting", "edited by hand"])
def test_settings_files_mean_the_same(name: str, tmp_path: Path) -> None:
    collctl("old", "certs", tmp_path, "host")
    texts = {
        "cluster.conf": (OLD_SOURCE / "configs/cluster.conf").read_text(),
        "every setting": re.sub(r"(?m)^#(?=\w+ =)", "", colld("old", "--defaults")),
        "edited by hand": '[daemon]\r\n  workers: 3 ; a remark\r\nspin="1ms" # another\r\n',
    }
    file = tmp_path / "colld.conf"
    file.write_text(texts[name].replace("/etc/colld", str(tmp_path)))

    def effective(age: str) -> set[str]:
        """Of what the file sets. Other defaults may change."""
        lines = colld(age, "--config", file, "--check").splitlines()
        return {line for line in lines if line.split()[0] in texts[name]}

    assert_kept(effective("old"), effective("new"))


def test_grpc_methods_and_messages() -> None:
    """From the descriptors that reflection serves, which include gRPC's standard services."""

    def of_scope(scope: str, messages: Any, enums: Any) -> Iterator[str]:
        for enum in enums:
            yield from (f"{scope}.{enum.name}.{each.name} = {each.number}" for each in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            for field in message.field:
                kind = field.label, field.type, field.type_name
                yield f"{name}.{field.name} = {field.number} {kind}"
            yield from of_scope(name, message.nested_type, message.enum_type)

    def declared(age: str) -> Iterator[str]:
        descriptors = (BUILDS[age] / "gen/standard/descriptors.c.set").read_bytes()
        for file in FileDescriptorSet.FromString(descriptors).file:
            yield from of_scope(file.package, file.message_type, file.enum_type)
            for service in file.service:
                for each in service.method:
                    types = each.input_type, each.output_type
                    streams = each.client_streaming, each.server_streaming
                    yield f"{file.package}.{service.name}/{each.name} {types} {streams}"

    assert_kept(set(declared("old")), set(declared("new")))


def json_fields(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from json_fields(f"{path}.{key}", member)
    elif isinstance(value, list):
        for element in value:
            yield from json_fields(f"{path}[]", element)
    else:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def metric_names(text: str) -> Iterator[str]:
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            yield line
        elif line and not line.startswith("#"):
            name = re.split(r"[{ ]", line)[0]
            yield name
            yield from (f"{name} by {label}" for label in re.findall(r'[{,](\w+)="', line))


@functools.cache
def reports(tool: str, asked: str, other: str) -> set[str]:
    """What one collctl gets from a daemon, about a group that stalls and is then aborted."""
    found = set()
    with daemon(asked) as first, daemon(other) as second:

        def ask(*words: str) -> Any:
            return json.loads(collctl(tool, "--socket", first.socket, *words, "--json"))

        def note(state: str, *commands: str) -> None:
            for command in commands:
                found.update(json_fields(f"{state}: {command}", ask(*command.split())))

        ranks = [(asked, first), (asked, first), (other, second)]
        with job(ranks, first, RANK, "stall") as processes:
            assert [process.stdout.readline() for process in processes] == ["stalling\n"] * 3
            wait_until(lambda: "VERDICT_KIND_MISSING" in str(ask("why", "compat")))
            note("stalled", "status", "groups", "why compat", "ops compat", "trace compat")
            note("stalled", "peers", "devices", "metrics", "top --interval 10ms")
            found.update(metric_names(collctl(tool, "--socket", first.socket, "metrics")))
            note("stalled", "abort compat enough")
            note("aborted", "groups --all", "why compat")
        note("idle", "plan all_reduce --ranks-per-host 2", "bench -e 8 -i 1", "drain")
    return found


@pytest.mark.parametrize(
    ("tool", "asked", "other"),
    [("new", "new", "new"), ("old", "new", "old"), ("new", "old", "new")],
)
def test_json_fields_and_metrics(tool: str, asked: str, other: str) -> None:
    assert_kept(reports("old", "old", "old"), reports(tool, asked, other))
