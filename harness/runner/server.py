"""The nursery process and the runners that it forks.

The nursery imports PyTorch once and runs nothing, so each runner starts clean within milliseconds.
"""

import faulthandler
import os
import signal
import socket
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import cloudpickle

from harness.errors import UsageError
from harness.runner import jobs
from harness.subjects.loading import describe_error
from harness.timing import memory


def serve_nursery(descriptor: int) -> None:
    import torch  # noqa: F401

    memory.steady_allocator()
    requests = Connection(os.dup(descriptor))
    channel = socket.socket(fileno=descriptor)
    try:
        while True:
            if (finished := requests.recv()) is not None:
                requests.send(os.waitstatus_to_exitcode(os.waitpid(finished, 0)[1]))
                continue
            _, (connection, trace), _, _ = socket.recv_fds(channel, 1, 2)
            if (child := os.fork()) == 0:
                requests.close()
                channel.close()
                _serve_runner(Connection(connection), trace)
            os.close(connection)
            os.close(trace)
            requests.send(child)
    finally:  # the harness has gone, perhaps killed, so end the runners too
        os.killpg(0, signal.SIGKILL)


def _serve_runner(connection: Connection, trace: int) -> NoReturn:
    faulthandler.enable(trace)
    faulthandler.register(signal.SIGUSR1, trace)
    with suppress(OSError):  # if memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.dup2(1, 2)  # what the code prints goes nowhere
    session = jobs.Session(lambda step: connection.send(("progress", step)))
    try:
        while True:
            message = connection.recv_bytes()
            try:
                job, arguments = cloudpickle.loads(message)
                connection.send(("done", job(session, *arguments)))
            except UsageError as error:
                connection.send(("refused", str(error)))
            except BaseException as error:
                connection.send(("failed", (describe_error(error), traceback.format_exc())))
    finally:
        os._exit(0)
