"""One exception for each colld_status. Its message is libcolld's sentence."""


class Error(Exception):
    """The base of all of colld's failures."""

    culprits: tuple[int, ...] = ()
    """The ranks of the group that the failure blames, where that is known."""
    global_culprits: tuple[int, ...] = ()
    """The same, as global ranks."""


class InvalidError(Error, ValueError):
    """A bad argument. The call was refused, and the group is as it was."""


class MismatchError(Error):
    """Ranks disagree about a call or about the group."""


class TimedOutError(Error, TimeoutError):
    """A rank did not do its part in time."""


class LostError(Error):
    """A rank, its daemon or the link to it is gone."""


class AbortedError(Error):
    """A rank or an operator aborted the group."""


class UnavailableError(Error):
    """This host's daemon is absent, draining or dead."""


class DeniedError(Error):
    """The daemon does not let this user do that."""


class LimitError(Error):
    """Over a quota or a stated limit."""


class DeviceError(Error):
    """CUDA or NCCL failed."""


class UnsupportedError(Error):
    """The daemon cannot do what was asked, such as run that algorithm for this call."""


class InternalError(Error):
    """A bug in colld."""


_BY_STATUS: dict[int, type[Error]] = {
    2: InvalidError,
    3: MismatchError,
    4: TimedOutError,
    5: LostError,
    6: AbortedError,
    7: UnavailableError,
    8: DeniedError,
    9: LimitError,
    10: DeviceError,
    11: UnsupportedError,
    12: InternalError,
}


def error_for(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
