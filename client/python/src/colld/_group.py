"""A rank's membership of a group."""

import ctypes
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Self, Unpack

from colld import _arguments, _library
from colld._arguments import JoinOptions
from colld._buffers import Array
from colld._calls import Calls
from colld._errors import Error
from colld._membership import Membership
from colld._objects import ObjectCalls
from colld._request import Request

_INTERRUPTED = "it was interrupted"

# Is told of each new group, and keeps the connection open for as long as the group holds it.
Owner = Callable[[Membership], None]


class Starter(Calls[Request[Array], Request[Array | None], Request[None]]):
    """A group's calls, each returning a `Request` at once."""

    def __init__(self, group: "Group") -> None:
        super().__init__(group._membership, group.rank, group.size)
        self._group = group  # which would leave if it were collected

    def _run(self, request: Request[Any], name: str, *arguments: object) -> Any:
        self._membership.submit(request, name, *arguments)
        request._group = self._group
        return request


class Group(ObjectCalls):
    """Comes from `join`, `join_env`, `split`, `shrink` or `grow`. Any thread may use it.

    Calls block, and return their result. One that is interrupted aborts the group, as the ranks
    could no longer tell which call comes next.
    """

    def __init__(self, membership: Membership, owner: Owner) -> None:
        library = _library.load()
        with membership.handle() as handle:
            super().__init__(membership, library.colld_rank(handle), library.colld_size(handle))
        self._owner = owner
        owner(membership)
        weakref.finalize(self, membership.leave).atexit = False

    def __repr__(self) -> str:
        return f"<colld.Group rank {self.rank} of {self.size}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._membership.leave(f"it raised {kind.__name__}")

    def _run(self, request: Request[Any], name: str, *arguments: object) -> Any:
        try:
            self._membership.run(request, name, *arguments)
            return request.wait()
        finally:
            if not request.done():
                self.abort(_INTERRUPTED)
                request._await()
            self._membership.forget(request)

    def _derive(self, options: JoinOptions, name: str, *arguments: object) -> "Group | None":
        def former(*rest: object) -> int:
            with self._membership.handle() as handle:
                return int(getattr(_library.load(), name)(handle, *arguments, *rest))

        membership = Membership()
        try:
            return Group(membership, self._owner) if membership.form(former, options) else None
        except (Error, TypeError):
            raise
        except BaseException:
            self.abort(_INTERRUPTED)
            raise

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    @property
    def start(self) -> Starter:
        """The same calls, asynchronous: `group.start.all_reduce(x)` returns a `Request`."""
        return Starter(self)

    def split(
        self, color: int | None, order: int = 0, **options: Unpack[JoinOptions]
    ) -> "Group | None":
        """Ranks of one `color` form a group, sorted by `order`, then rank. None gets None."""
        number = -1 if color is None else _arguments.integer("the color", color, 0)
        return self._derive(options, "colld_split", number, _arguments.integer("the order", order))

    def shrink(
        self, exclude: Iterable[int] = (), *, min_size: int = 1, **options: Unpack[JoinOptions]
    ) -> "Group":
        """Breaks this group, and forms a new one of the ranks that call this before the timeout.

        Dead and excluded ranks are not awaited. Below `min_size` it raises `LostError`.
        """
        ranks = [_arguments.integer("an excluded rank", rank) for rank in exclude]
        excluded = (ctypes.c_int * len(ranks))(*ranks)
        min_size = _arguments.integer("min_size", min_size)
        survivors = self._derive(options, "colld_shrink", excluded, len(ranks), min_size)
        assert survivors is not None
        return survivors

    def grow(self, most: int | None = None, **options: Unpack[JoinOptions]) -> "Group | None":
        """Forms a larger group with up to `most` of the newcomers that wait under this one's name.

        All ranks call it, and all get None if nobody waits. This group stays usable.
        """
        most = _library.INT_MAX if most is None else _arguments.integer("most", most, 0)
        return self._derive(options, "colld_grow", most)

    def parent_rank(self, rank: int) -> int | None:
        """What `rank` was in the group that this one came from, if it was in one."""
        rank = _arguments.integer("the rank", rank, 0, self.size - 1)
        with self._membership.handle() as handle:
            found: int = _library.load().colld_parent_rank(handle, rank)
        return None if found < 0 else found

    def global_rank(self, rank: int) -> int:
        """What errors and collctl call `rank`: in a split, its rank in the first group."""
        rank = _arguments.integer("the rank", rank, 0, self.size - 1)
        with self._membership.handle() as handle:
            return int(_library.load().colld_global_rank(handle, rank))

    def check(self) -> None:
        """Raises what broke the group, if anything has."""
        with self._membership.handle() as handle:
            _library.check(_library.load().colld_group_status(handle))

    def abort(self, reason: str = "") -> None:
        """Breaks the group for all ranks, whose calls raise `AbortedError` with the reason."""
        self._membership.abort(reason)

    def close(self) -> None:
        """Waits for this rank's calls, and leaves."""
        self._membership.finish()
