"""Server-sent events, split on bytes so that no character is ever cut or taken for a newline."""

from codecs import BOM_UTF8

from runcast.errors import ModelError

MAX_FRAME_BYTES = 8 << 20
"""The most that one line, one event or an unstreamed body may hold."""

_CR, _LF = b"\r\n"


class EventSplitter:
    """Turns reads into the `data` of each whole event."""

    def __init__(self) -> None:
        self.error: bytes | None = None
        """The data of an `error` event. Nothing after it is returned."""
        self.stray = bytearray()
        """Lines that are not SSE: the body itself, if the answer is not a stream."""
        self._line = bytearray()
        self._data: bytes | bytearray | None = None
        self._failing = False
        self._after_cr = False
        self._first = True
        self._between_events = False

    def feed(self, data: bytes) -> list[bytes]:
        if _CR in data or self._after_cr:
            data = self._plain_newlines(data)
        elif (
            self._between_events
            and data.startswith(b"data: ")
            and data.find(_LF) == len(data) - 2
            and data[-1] == _LF
        ):
            return [data[6:-2]]  # a paced stream brings one whole event a read

        lines = data.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
            _check_size(len(lines[0]))
        if rest:
            self._line += rest
            _check_size(len(self._line))
        if lines and self._first:
            self._first = False
            lines[0] = lines[0].removeprefix(BOM_UTF8)
        events = self._read_lines(lines)
        self._between_events = not (self._line or self._failing or self._first) and (
            self._data is None
        )
        return events

    def _plain_newlines(self, data: bytes) -> bytes:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_lines(self, lines: list[bytes]) -> list[bytes]:
        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if data is None:
                    self._failing = False
                    continue
                if self._failing:
                    self.error = bytes(data)
                    break
                events.append(data if type(data) is bytes else bytes(data))
                data = None
            elif line.startswith(b"data:"):
                value = line[6:] if line.startswith(b"data: ") else line[5:]
                if data is None:
                    data = value
                else:
                    data = data if type(data) is bytearray else bytearray(data)
                    data += b"\n" + value
                    _check_size(len(data))
            elif line.startswith(b"event:"):
                self._failing = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):  # llama.cpp
                data, self._failing = line[6:], True
            elif not line.startswith((b":", b"id:", b"retry:")):
                self.stray += line + b"\n"
                _check_size(len(self.stray))
        self._data = data
        return events


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise ModelError(f"an event is over the limit of {MAX_FRAME_BYTES >> 20} MiB", "protocol")
