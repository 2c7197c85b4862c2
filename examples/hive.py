"""Agents with mailboxes: a lead mails out work, and three workers mail back their answers.

    python examples/hive.py

The agents are scripted, and all run at once. No router is needed: a letter is written in the
sender's outbox and renamed into the receiver's inbox, so it arrives whole or the sender is told.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from repofs import Job, Repo

WORK = {"ada": "1 100", "bob": "101 200", "cyd": "201 300"}

MAIL = """
set -e
me=$1; shift
send() {  # send RECEIVER TEXT
    letter=agents/$me/outbox/from-$me-to-$1
    echo "$2" > "$letter"
    mv "$letter" "agents/$1/inbox/" || return
    printf '{"from": "%s", "to": "%s"}\\n' "$me" "$1" >> log.jsonl
}
receive() {  # receive SENDER: wait for the letter, print it and remove it
    letter=agents/$me/inbox/from-$1-to-$me
    until [ -e "$letter" ]; do sleep 0.05; done
    cat "$letter"
    rm "$letter"
}
"""
LEAD = """
send dave "301 400" 2>&1 || echo "dave has no mailbox; the letter is still in my outbox"
for job; do send "${job%%=*}" "${job#*=}"; done
total=0
for job; do total=$((total + $(receive "${job%%=*}"))); done
echo "The numbers add up to $total." | tee board.md
"""
WORKER = """
range=$(receive lead)
sum=$(($(seq -s + $range)))
echo "Added up $range for the lead: $sum." | tee -a "agents/$me/memory.md"
send lead "$sum"
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a new folder (default: in /tmp)")
    root = Path(parser.parse_args().folder or tempfile.mkdtemp(prefix="hive-")).resolve()
    if root.exists() and any(root.iterdir()):
        parser.error(f"{root} is not empty; name a new folder")
    subprocess.run(["git", "init", "--quiet", root], check=True)
    repo = Repo(root)
    repo.init("hive")
    for name in ("lead", *WORK):
        (root / "agents" / name / "inbox").mkdir(parents=True)
        (root / "agents" / name / "identity.md").write_text(f"You are {name}.\n")

    assignments = [f"{name}={numbers}" for name, numbers in WORK.items()]
    jobs = [Job("lead", ["sh", "-c", MAIL + LEAD, "sh", "lead", *assignments])]
    jobs += [Job("worker", ["sh", "-c", MAIL + WORKER, "sh", name], {"id": name}) for name in WORK]
    print(f"Scripted agents at work in {root}")
    try:
        for result in repo.run_many(jobs, timeout=60):
            for line in result.check().stdout.splitlines():
                print(f"{result.name}: {line}")
        repo.barrier(label="answered")
    finally:
        repo.down()


if __name__ == "__main__":
    main()
