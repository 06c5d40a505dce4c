"""A Redis server that requires TLS and a password."""

import subprocess

import redis

from tests.support.servers import RedisTestServer, find_program

#: It has the special characters of shells, URLs, YAML, Compose, kombu and redis-server.
SPECIAL_CHARACTER_PASSWORD = "p@ss: w/rd#?;&%41 '\"\\ $HOME ${x} $$é"


class TlsRedisTestServer(RedisTestServer):
    """A server whose certificate, from a private CA, names 127.0.0.1 but not localhost."""

    def __init__(self, ca_options=("-addext", "keyUsage=critical,keyCertSign")):
        super().__init__()
        self.ca_path = self.directory / "ca.pem"
        self._create_certificate("ca", *ca_options)
        self._create_certificate(
            "server",
            *("-CA", "ca.pem", "-CAkey", "ca.key"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )

    @property
    def url(self):
        return f"rediss://:${{BROKER_PASSWORD}}@127.0.0.1:{self.port}/0"

    def create_client(self):
        return redis.Redis(
            "127.0.0.1",
            self.port,
            password=SPECIAL_CHARACTER_PASSWORD,
            ssl=True,
            ssl_cert_reqs="none",
        )

    def start(self):
        self._start_process(
            [
                find_program("redis-server", "valkey-server"),
                *("--bind", "127.0.0.1", "--port", "0", "--tls-port", str(self.port)),
                *("--tls-cert-file", "server.pem", "--tls-key-file", "server.key"),
                *(
                    "--tls-auth-clients",
                    "no",
                    "--save",
                    "",
                    "--requirepass",
                    SPECIAL_CHARACTER_PASSWORD,
                ),
            ]
        )

    def _create_certificate(self, name, *options):
        key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        file_options = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(
            [find_program("openssl"), "req", "-x509", *key_options, *file_options, *options],
            cwd=self.directory,
            check=True,
            capture_output=True,
        )
