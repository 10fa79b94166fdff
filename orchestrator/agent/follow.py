"""Follow logs through rotation, truncation and restarts, and hand out whole lines. Staying current comes before all."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import iglob
from math import inf
from typing import NamedTuple

# More than this at one reading is skipped, oldest first. It is 20 ms of 50,000 EVE alerts a second, several times over.
MAX_READ_BYTES = 4 << 20

# A longer line is dropped. Snort's widest header is a tenth of this.
MAX_LINE_BYTES = 256 << 10

MAX_FILES = 256
RESCAN_S = 0.05

# A program writes on into a renamed file until it is told to reopen.
LINGER_S = 5.0


class Lines(NamedTuple):
    file: "File"
    data: bytes
    skipped_bytes: int
    written_s: float
    """When the last of them was, since the epoch, to a tick of the kernel's clock."""


@dataclass(eq=False)
class File:
    path: str
    descriptor: int
    offset: int
    active_s: float
    unfinished: bytes | None = b""
    """The start of a line. None in the middle of one whose start was not read."""

    def last_line_with(self, start: bytes) -> bytes:
        """The newest line, of those before the present place, that has these bytes; from them on."""
        for end in range(self.offset, 0, -MAX_READ_BYTES):
            begin = max(0, end - MAX_READ_BYTES)
            data = os.pread(self.descriptor, end - begin + MAX_LINE_BYTES, begin)
            if (at := data.rfind(start)) >= 0:
                return data[at:].partition(b"\n")[0]
        return b""

    def jump(self, offset: int) -> None:
        at_line = offset == 0 or os.pread(self.descriptor, 1, offset - 1) == b"\n"
        self.offset, self.unfinished = offset, b"" if at_line else None

    def read(self) -> Lines | None:
        facts = os.fstat(self.descriptor)
        if (size := facts.st_size) < self.offset:
            self.jump(0)
        if skipped := max(0, size - self.offset - MAX_READ_BYTES):
            self.jump(self.offset + skipped)
        if size == self.offset:
            return None
        data = os.pread(self.descriptor, size - self.offset, self.offset)
        self.offset += len(data)
        start, end = 0 if self.unfinished is not None else data.find(b"\n") + 1, data.rfind(b"\n") + 1
        if end:
            whole, self.unfinished = (self.unfinished or b"") + data[start:end], data[end:]
        else:
            whole, self.unfinished = b"", None if self.unfinished is None else self.unfinished + data
        if len(self.unfinished or b"") > MAX_LINE_BYTES:
            self.unfinished = None
        return Lines(self, whole, skipped, facts.st_mtime)


class Follower:
    """What is in the files at the start is past, and is not read. A file that appears later is read from its start."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._files: dict[tuple[int, int], File] = {}
        self._scanned_s = -inf
        self.problems: list[str] = []
        self._scan(0.0)
        for file in self._files.values():
            file.jump(os.fstat(file.descriptor).st_size)

    def read(self, now_s: float) -> Iterator[Lines]:
        if now_s - self._scanned_s >= RESCAN_S:
            self._scan(now_s)
        for key, file in list(self._files.items()):
            try:
                lines = file.read()
            except OSError as error:
                self.problems, lines = [f"cannot read {file.path}: {error.strerror}"], None
            if lines:
                file.active_s = now_s
                yield lines
            elif now_s - file.active_s > LINGER_S:
                os.close(self._files.pop(key).descriptor)

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1].descriptor)

    def _scan(self, now_s: float) -> None:
        self._scanned_s, problems = now_s, []
        for pattern in self._patterns:
            for path in list(iglob(pattern)) or [pattern]:  # noqa: PTH207
                try:
                    self._keep_open(path, now_s)
                except OSError as error:
                    problems.append(f"cannot read {path}: {error.strerror}")
        self.problems = problems

    def _keep_open(self, path: str, now_s: float) -> None:
        facts = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(facts.st_mode):
            raise OSError(0, "it is not a plain file")
        if (key := (facts.st_dev, facts.st_ino)) not in self._files:
            if len(self._files) >= MAX_FILES:
                raise OSError(0, f"more than {MAX_FILES} files match")
            self._files[key] = File(path, os.open(path, os.O_RDONLY), 0, now_s)
        self._files[key].active_s = now_s
