import os

os.environ["OMP_NUM_THREADS"] = "1"  # ranks are forked, which thread pools do not survive
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import pytest

from ranks import BareHosts, Cluster, daemon, socket_folder


@pytest.fixture(scope="session")
def sockets():
    with socket_folder() as folder, daemon(folder / "0"), daemon(folder / "1"):
        yield [folder / "0", folder / "1"]


@pytest.fixture(scope="session")
def one_daemon(sockets):
    return Cluster(sockets[:1])


@pytest.fixture(scope="session")
def two_daemons(sockets):
    return Cluster(sockets)


@pytest.fixture(params=["one_daemon", "two_daemons"])
def cluster(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def bare_hosts():
    with socket_folder() as folder:
        hosts = BareHosts(folder)
        yield hosts
        hosts.stop_daemons()
