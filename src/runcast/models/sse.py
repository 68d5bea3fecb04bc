"""Server-sent events, split on bytes so that no character is ever cut or taken for a newline."""

from codecs import BOM_UTF8

from runcast.errors import ModelError

MAX_FRAME_BYTES = 8 << 20
"""The most that one line, one event or an unstreamed body may hold."""

_CR = ord("\r")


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
        self._event_line = b""
        self._usual_head: bytes | None = None
        """What came before `data: ` in the last event; None in the middle of an event."""

    def feed(self, data: bytes) -> list[bytes]:
        # A paced stream brings one whole event a read, framed like the one before it.
        head, _, rest = data.partition(b"data: ")
        if head == self._usual_head:
            event, _, ending = rest.partition(b"\n")
            if ending == b"\n" and _CR not in event:
                return [event]

        if _CR in data or self._after_cr:
            data = self._plain_newlines(data)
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
        if self._line or self._failing or self._first or self._after_cr or self._data is not None:
            self._usual_head = None
        else:
            self._usual_head = self._event_line and self._event_line + b"\n"
        return events

    def _plain_newlines(self, data: bytes) -> bytes:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_lines(self, lines: list[bytes]) -> list[bytes]:
        events: list[bytes] = []
        data, failing, event_line = self._data, self._failing, self._event_line
        for line in lines:
            if not line:
                if data is None:
                    failing = False
                elif failing:
                    self.error = bytes(data)
                    break
                else:
                    events.append(data if type(data) is bytes else bytes(data))
                    data = None
            elif line == event_line:
                failing = False
            elif (value := line.removeprefix(b"data: ")) != line or (
                value := line.removeprefix(b"data:")
            ) != line:
                if data is None:
                    data = value
                else:
                    data = data if type(data) is bytearray else bytearray(data)
                    data += b"\n" + value
                    _check_size(len(data))
            elif line.startswith(b"event:"):
                failing = line[6:].strip() == b"error"
                event_line = b"" if failing else line
            elif line.startswith(b"error:"):  # llama.cpp
                data, failing = line[6:], True
            elif not line.startswith((b":", b"id:", b"retry:")):
                self.stray += line + b"\n"
                _check_size(len(self.stray))
        self._data, self._failing, self._event_line = data, failing, event_line
        return events


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise ModelError(f"an event is over the limit of {MAX_FRAME_BYTES >> 20} MiB", "protocol")
