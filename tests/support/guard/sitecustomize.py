"""Refuses every connection and name lookup that would leave this machine.

conftest.py loads this file, and puts its folder on PYTHONPATH, so that the tests' child processes
load it too. Libraries often swallow the error, so each refusal is also noted in a file, which
fails the test. Python cannot see sockets that C code opens, such as those of uvloop and gRPC.
"""

import os
import sys

REFUSALS_VARIABLE = "ASYNCLOG_TEST_REFUSALS"

_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}  # (socket, address)
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}  # (host, ...)
_EVENTS = {*_SENDS, *_LOOKUPS, "socket.getnameinfo"}


def is_loopback(host):
    import ipaddress

    if isinstance(host, bytes):
        host = host.decode()
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def check(event, arguments):
    if event not in _EVENTS:
        return
    if event in _LOOKUPS:
        host = arguments[0]
    else:
        address = arguments[-1]
        if not isinstance(address, tuple):  # a Unix socket, or one that is connected already
            return
        host = address[0]
    if not is_loopback(host):
        refusal = f"{event} for {host!r}, which is not loopback"
        with open(os.environ.get(REFUSALS_VARIABLE, os.devnull), "a") as refusals:
            print(refusal, file=refusals)
        raise PermissionError(f"the tests refuse {refusal}")


sys.addaudithook(check)
