"""A torchrun launcher whose sockets are all on the loopback interface."""

# torchrun's default store listens on every interface. It reuses an existing store on its port.
TORCHRUN_SCRIPT = """
import socket, sys
from torch.distributed import TCPStore, run
server = socket.create_server(("127.0.0.1", 0))
host, port = server.getsockname()
store = TCPStore(host, port, None, True, multi_tenant=True, master_listen_fd=server.detach())
run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
"""
