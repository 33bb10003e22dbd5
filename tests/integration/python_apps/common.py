"""What the three frameworks' applications share. Each has these routes:

/work      waits for the file `go`, and answers with the status in its query
/fail      raises
/stream    sends two parts, and reports tokens between them
/detached  answers at once, and holds work that waits for `go` and reports tokens
/login     makes a further check, and answers with the status in its query
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from headgate import Admission, Check, Client

CLIENT = Client(os.environ["HEADGATE_URL"], timeout_s=30)
FOLDER = Path(os.environ["FOLDER"])
THREADS = ThreadPoolExecutor()


def described(user: str | None) -> Check:
    return {"user": int(user) if user else None, "units": {"tokens": 500}}


def work() -> None:
    (FOLDER / "began").touch()
    deadline = time.monotonic() + 30
    while not (FOLDER / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def parts(admission: Admission) -> Iterator[bytes]:
    yield b"one "
    admission.report(units={"tokens": 30})
    yield b"two"


def detach(admission: Admission) -> None:
    def work_and_report() -> None:
        work()
        admission.report(units={"tokens": 70})

    admission.hold(THREADS.submit(work_and_report))
