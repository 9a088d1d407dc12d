"""Runs a command where the only network is loopback, and where no process outlives it.

    python tests/cluster/namespace.py COMMAND ...

As Ray starts, it asks cloud providers' metadata addresses what it is running on. Here that goes nowhere.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SET_FLAGS, _UP = 0x8914, 1


def isolated(command):
    return [*_UNSHARE, sys.executable, __file__, "--inside", *map(str, command)]


def obstacle():
    """Why no such namespace can be made here, or None."""
    if not shutil.which("unshare"):
        return "there is no unshare command"
    tried = subprocess.run(isolated(["true"]), capture_output=True, text=True, check=False)
    return tried.stderr.strip() if tried.returncode else None


def is_inside():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and "SUREFOOT_ISOLATED" in os.environ


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        os.execvp("unshare", isolated(sys.argv[1:]))
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    sys.exit(subprocess.call(sys.argv[2:], env=os.environ | {"SUREFOOT_ISOLATED": "1"}))
