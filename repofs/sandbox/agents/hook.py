"""Runs in the sandbox around an agent's tool call, and hands the model any new refusals."""

import fcntl
import json
import os
import sys
from collections import Counter
from contextlib import suppress

_TOLD = "/tmp/.repofs-told"


def main(denials_file: str) -> None:
    call = json.load(sys.stdin)
    error = ""
    with suppress(KeyError, TypeError):
        error = call["tool_response"]["error"]["message"]
    if "permission denied, access" in error:
        # The tool only asked whether it may write. A reason is given to those who try.
        with suppress(OSError, KeyError):
            os.close(os.open(call["tool_input"]["file_path"], os.O_WRONLY | os.O_NONBLOCK))
    news = _untold(denials_file)
    answer: dict[str, object] = {}
    if news and error:
        # Gemini CLI drops context that is added to an error, but lets a hook replace the error.
        answer = {"decision": "deny", "reason": f"{error}\n{news}"}
    elif news:
        context = {"hookEventName": call["hook_event_name"], "additionalContext": news}
        answer = {"hookSpecificOutput": context}
    print(json.dumps(answer))


def _untold(denials_file: str) -> str:
    with open(_TOLD, "a+", encoding="utf-8") as told:
        fcntl.flock(told, fcntl.LOCK_EX)
        told.seek(0)
        with open(denials_file, encoding="utf-8") as denials:
            news = Counter(denials) - Counter(told)
        told.writelines(news.elements())
    return "repofs refused:\n" + "".join(news) if news else ""
