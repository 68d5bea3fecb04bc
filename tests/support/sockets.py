"""A client that sends its request and then reads nothing."""

import json
import socket
from urllib.parse import urlsplit


def never_reading(url, path, body):
    data, client = json.dumps(body).encode(), socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    client.settimeout(60)
    client.connect(("127.0.0.1", urlsplit(url).port))
    client.sendall(
        b"POST %s HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        b"content-length: %d\r\n\r\n%s" % (path.encode(), len(data), data)
    )
    return client
