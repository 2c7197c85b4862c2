"""Test suites written elsewhere must end in a view as they do on the disk."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests.disk.sandboxed import PLACES, POLICY, Shell

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CPYTHON = ["test_os", "test_shutil", "test_posix", "test_pathlib", "test_tempfile", "test_mmap"]


def outcomes(make_repo, run):
    """For each place, what `run` gives there."""
    repo = make_repo(POLICY)
    return {place: run(Shell(repo, place)) for place in PLACES}


def differences(found, disk):
    return {name: found.get(name) for name in found | disk if found.get(name) != disk.get(name)}


@pytest.mark.parametrize("suite", CPYTHON)
def test_cpython(make_repo, suite):
    def run(shell):
        report = shell(f"""
            export TMPDIR=$PWD
            python -m test --tempdir "$PWD" --junit-xml /tmp/report.xml {suite} >&2 || true
            cat /tmp/report.xml
        """)
        cases = ElementTree.fromstring(report).iter("testcase")
        bad = ("error", "failure", "skipped")
        return {
            case.get("name"): next((part.tag for part in case if part.tag in bad), "passed")
            for case in cases
        }

    found = outcomes(make_repo, run)
    passed = list(found["disk"].values()).count("passed")
    assert passed > len(found["disk"]) / 2
    assert differences(found["own"], found["disk"]) == {}
    assert differences(found["tmp"], found["disk"]) == {}


# stress-ng's `filesystem` class, less those that use no folder or need a second user or
# privileges, and with five more that work on files. `fsize` is out too: where fallocate is
# missing it writes instead, and overlooks the EFBIG that it gets.
STRESSORS = """
    access chattr chdir chmod copy-file dentry dir dirdeep dirmany dnotify fallocate fcntl
    fiemap file-ioctl filename flock fpunch fstat hdd inode-flags inotify iomix lease
    link locka lockf lockofd mknod open rename symlink sync-file touch utime xattr
    mmap msync readahead seek sendfile
"""
STRESS_DIFFERENCES = {"fiemap": {"skipping"}}  # an ioctl
SIZES = """
    --chdir-dirs 64 --copy-file-bytes 128M --dentries 256 --dir-dirs 256 --dirdeep-inodes 300
    --dirmany-bytes 4K --fallocate-bytes 4M --hdd-bytes 8M --iomix-bytes 8M --mmap-bytes 4M
    --mmap-file --msync-bytes 4M --open-max 256 --readahead-bytes 4M --seek-size 4M
    --sendfile-size 1M --sync-file-bytes 4M --fstat-dir .
""".replace("\n", " ")


@pytest.mark.parametrize("stressor", STRESSORS.split())
def test_stress_ng(make_repo, stressor):
    def run(shell):
        output = shell(
            f"""
            touch something-to-stat
            stress-ng --{stressor} 2 --timeout 1 --verify {SIZES} 2>&1 || echo status $?
            rm something-to-stat
            ls -A | sed 's/^/left behind: /'
        """,
            timeout=200,
        )
        print(shell.place, output[-2000:])
        return set(re.findall(r"^status \d+|^left behind|fail:|skipping", output, re.MULTILINE))

    found = outcomes(make_repo, run)
    assert found["disk"] <= {"skipping"}
    assert found["own"] == found["tmp"] == STRESS_DIFFERENCES.get(stressor, found["disk"])


FIO_JOBS = """
    --name=sequential --rw=write --bs=128k
    --name=unaligned --rw=randwrite --bsrange=512-70k --fsync=64
    --name=mixed --rw=randrw --bs=4k --numjobs=3
    --name=vectors --ioengine=pvsync2 --rw=write --bs=4k --sync=1 --size=1M
    --name=mapped --ioengine=mmap --rw=randwrite --bs=4k
    --name=direct --ioengine=libaio --direct=1 --rw=randwrite --bs=16k --iodepth=16
    --name=many --rw=randwrite --bs=4k --nrfiles=64 --openfiles=8
""".replace("\n", " ")


@pytest.mark.parametrize("place", PLACES)
def test_fio_reads_back_what_it_wrote(make_repo, place):
    options = "--output-format=json --size=16M --verify=crc32c --verify_fatal=1"
    output = Shell(make_repo(POLICY), place)(f"fio {options} {FIO_JOBS}")
    jobs = json.loads(output[output.index("{") :])["jobs"]
    assert len(jobs) == 9
    for job in jobs:
        assert job["error"] == 0
        assert job["read"]["io_bytes"] >= job["write"]["io_bytes"] > 0
