"""`torchrun`, but with its store on loopback: left to itself, it listens on every interface."""

import socket
import sys

from torch.distributed import TCPStore, run

socket.getfqdn = lambda name="": "localhost"  # torchrun would ask a name server
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
# A multi-tenant store is shared with the one that torchrun asks for on the same port.
store = TCPStore(
    "127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
)
run.main(["--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
