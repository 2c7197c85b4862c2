"""Runs in the sandbox after an agent's tool call, and hands the model any new refusals."""

import fcntl
import json
import sys
from collections import Counter

_TOLD = "/tmp/.repofs-told"


def main(denials_file: str) -> None:
    event = json.load(sys.stdin)["hook_event_name"]
    with open(_TOLD, "a+", encoding="utf-8") as told:
        fcntl.flock(told, fcntl.LOCK_EX)
        told.seek(0)
        with open(denials_file, encoding="utf-8") as denials:
            refusals = Counter(line for line in denials if line[0].isdigit())
        news = refusals - Counter(told)
        told.writelines(news.elements())
    output = {"hookEventName": event, "additionalContext": "repofs refused:\n" + "".join(news)}
    print(json.dumps({"hookSpecificOutput": output} if news else {}))
