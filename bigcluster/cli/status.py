"""`bigcluster status`: what a run says of itself, checked against its queue."""

import json
from dataclasses import asdict, replace

from bigcluster.cli.messages import printable
from bigcluster.cli.progress import title
from bigcluster.clusters.systems import SYSTEMS
from bigcluster.results import Status, read_status
from bigcluster.sources import shown

OUT_OF_TIME = "the driver's wall time ran out"


def current_status(result: str) -> Status:
    status = read_status(result)
    is_out_of_time = status.state == "failed" and (status.failure or "").startswith(OUT_OF_TIME)
    system, _, number = (status.job_id or "").partition(" job ")
    if system not in SYSTEMS or not (status.state == "queued" or is_out_of_time):
        return status
    if (listed := SYSTEMS[system].unfinished()) is None:
        return status
    if read_status(result) != status:  # The job moved on while the queue was asked.
        return current_status(result)
    if is_out_of_time and number in listed:
        return replace(status, state="running", phase="Ending its job", total=None, failure=None)
    if status.state == "queued" and number not in listed:
        failure = "its job left the queue before the fit began: it was cancelled, or its log tells why"
        return replace(status, state="failed", failure=failure)
    return status


def show_status(result: str, as_json: bool) -> None:
    status = current_status(result)
    if as_json:
        values = asdict(status)
        del values["process"]
        print(json.dumps({**values, "output": shown(result)}))
        return
    print(printable(f"{shown(result)}: {_headline(status)}"))
    if status.state != "finished" and status.job_id:
        print(
            printable(
                f"It is {status.job_id}."
                if status.state in ("queued", "running")
                else f"It was {status.job_id}."
            )
        )
    if status.state in ("dead", "failed") and status.resumable:
        print("The same command goes on from its checkpoint.")


def _headline(status: Status) -> str:
    progress = title(status.phase or "Starting") + (
        f", {status.done / status.total:.0%}" if status.total else ""
    )
    return {
        "queued": "queued",
        "running": f"running on {status.host}: {progress}",
        "dead": f"killed on {status.host}, last seen at: {progress}",
        "failed": f"failed: {status.failure}",
        "finished": "finished",
    }[status.state]
