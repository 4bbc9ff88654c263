"""Taking a process's rights away for good: Landlock guards the files, and seccomp all else.

Landlock alone would leave Unix sockets, UDP, signals, new processes and the modes of files open.
"""

import ctypes
import errno
import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG, CLONE_THREAD = 1, 0x10000
SOCKET_TYPE_BITS = 0xF

#: These reach only the process's own state, or files that Landlock guards. Any call that is not listed fails.
HARMLESS_CALLS = {
    "memory": "brk mmap munmap mremap mprotect madvise mbind membarrier",
    "open files": "read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 ftruncate fsync fdatasync",
    "paths": "stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getcwd chdir",
    "folders": "getdents64 mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2",
    "waiting": "pipe pipe2 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait",
    "socket pairs": "sendto recvfrom getsockname",
    "time": "clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep alarm getitimer setitimer",
    "signals": "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall pause",
    "threads": "futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group",
    "facts": "getpid getppid gettid getuid geteuid getgid getegid getrusage getrlimit getrandom uname sysinfo",
}


class Confinement:
    """Prepared once, and applied in each child."""

    def __init__(self, readable: Sequence[str]) -> None:
        if sys.platform != "linux":
            raise OSError("the sandbox needs Linux")
        import nono_py

        if not nono_py.is_supported():
            raise OSError(nono_py.support_info().details)
        self._rights, self._calls = nono_py.CapabilitySet(), _call_filter()
        for path in readable:
            allow = self._rights.allow_path if Path(path).is_dir() else self._rights.allow_file
            allow(path, nono_py.AccessMode.READ)
        self._rights.allow_file(os.devnull, nono_py.AccessMode.READ_WRITE)

    def apply(self, scratch: str) -> None:
        import nono_py

        self._rights.allow_path(scratch, nono_py.AccessMode.READ_WRITE)
        nono_py.apply(self._rights)
        self._calls.load()
        if _can_open("/"):
            raise OSError("Landlock is not enforced")


def die_with(parent: int) -> None:
    """The kernel does the killing, so it works on a process that is stuck in C code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _can_open(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return False
    return True


def _call_filter() -> Any:
    import fcntl
    import termios

    from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, Arg, SyscallFilter

    calls = SyscallFilter(ERRNO(errno.EPERM))
    for name in " ".join(HARMLESS_CALLS.values()).split():
        calls.add_rule(ALLOW, name)
    # Before Linux 6.2, Landlock lets a file be emptied by opening it for reading.
    for name, flags in (("open", 1), ("openat", 2)):
        calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE, mode))
    # Threads, but no processes. A filter cannot see clone3's flags, so libc is made to fall back on clone.
    calls.add_rule(ALLOW, "clone", Arg(0, MASKED_EQ, CLONE_THREAD, CLONE_THREAD))
    calls.add_rule(ERRNO(errno.ENOSYS), "clone3")
    # Not F_SETOWN, which aims signals at another process.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for command in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO):
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, command))
    # Limits may be read, but not set.
    calls.add_rule(ALLOW, "prlimit64", Arg(2, EQ, 0))
    # asyncio needs a pair of streams. Unlike datagram sockets, they can address nobody else.
    calls.add_rule(ALLOW, "socketpair", Arg(1, MASKED_EQ, SOCKET_TYPE_BITS, socket.SOCK_STREAM))
    return calls
