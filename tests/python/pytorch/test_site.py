"""The backend's reading of the interpreter's frames, which differ with Python's version."""

import ctypes
import subprocess
import sysconfig
from pathlib import Path

import colld

NATIVE = Path(colld.__file__).parent / "pytorch/native"
PROBE = """
#include "site.cpp"
extern "C" void skip() { colld::skip_sites_in({"/library/"}); }
extern "C" const char *site() { return colld::current_site(); }
"""
LIBRARY = """
import functools
def nested(depth, ask):
    return functools.partial(nested, depth - 1)(ask) if depth else ask()
class Made:
    def __init__(self, ask):
        self.site = ask()
def generate(ask):
    yield ask()
"""
PROGRAM = """
for _ in range(2000):  # until the interpreter has specialised these calls
    sites.add(ask())
    sites.add(nested(3, ask))
    sites.add(Made(ask).site)
    sites.add(next(generate(ask)))
"""


def test_the_site_is_the_innermost_line_of_the_users(tmp_path):
    headers = f"-I{NATIVE}", f"-I{sysconfig.get_path('include')}"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", *headers, "-o", tmp_path / "probe.so"]
    subprocess.run([*command, "-xc++", "-"], input=PROBE, text=True, check=True)
    probe = ctypes.CDLL(str(tmp_path / "probe.so"))  # whose calls release the GIL
    probe.site.restype = ctypes.c_char_p
    probe.skip()
    names = {"ask": probe.site, "sites": set()}
    exec(compile(LIBRARY, "/site-packages/library/calls.py", "exec"), names)
    exec(compile(PROGRAM, "/home/é€😀.py", "exec"), names)
    assert names["sites"] == {f"é€😀.py:{line}".encode() for line in (3, 4, 5, 6)}
