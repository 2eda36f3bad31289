"""An FTP server (pyftpdlib) or an SFTP server (AsyncSSH) on 127.0.0.1, for one folder.

Usage: file_servers.py SCHEME PORT FOLDER. It prints its port, and runs until it is killed.
"""

import asyncio
import logging
import sys

USER, PASSWORD = "made-up-user", "made-up-password"


def serve_ftp(port, folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    logging.basicConfig(level=logging.ERROR)
    FTPHandler.authorizer = DummyAuthorizer()
    FTPHandler.authorizer.add_user(USER, PASSWORD, folder, perm="elradfmw")
    FTPHandler.auth_failed_timeout = 0.001
    server = FTPServer(("127.0.0.1", port), FTPHandler)
    print(server.address[1], flush=True)
    server.serve_forever()


async def serve_sftp(port, folder):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == (USER, PASSWORD)

    server = await asyncssh.listen(
        "127.0.0.1",
        port,
        server_factory=Login,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder.encode()),
        gss_host=None,
    )
    print(server.get_port(), flush=True)
    await server.wait_closed()


if __name__ == "__main__":
    scheme, port, folder = sys.argv[1:]
    if scheme == "ftp":
        serve_ftp(int(port), folder)
    else:
        asyncio.run(serve_sftp(int(port), folder))
