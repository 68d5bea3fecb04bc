"""Follow a paced stream, and print when each token was written and when it was read.

    python -m bench.wide.probe PORT THREAD

It is a process of its own, so that a client that is busy with a large answer does not delay it.
"""

import socket
import sys
import time

from bench.load import STAMP, message, post, run_input
from bench.wide.case import PACED_PROMPT

if __name__ == "__main__":
    port, payload = int(sys.argv[1]), run_input(sys.argv[2], [message("user", PACED_PROMPT)])
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(post(port, "/agui/agent/paced/run", payload))
        for line in connection.makefile("rb"):
            for _, written in STAMP.findall(line):
                print(int(written), time.monotonic_ns() // 1000, flush=True)
