"""compose.yaml as plain processes. Only addresses differ: pods get loopback ones, named by a small DNS."""

import json
import shutil
import socketserver
import struct
import threading
from ipaddress import IPv4Address
from pathlib import Path

from tests.deploy.stages import declared
from tests.support.processes import ROOT, free_port
from tests.support.programs import output_of, program


def read_services(folder, *, files=("compose.yaml",), dotenv=None, shell=None):
    """In a folder of its own, so that the checkout's .env plays no part."""
    for name in files:
        shutil.copy(ROOT / name, folder)
    if dotenv is not None:
        (folder / ".env").write_text(dotenv)
    options = [word for name in files for word in ("-f", name)]
    config = output_of("docker-compose", *options, "config", "--format", "json", cwd=folder, env=shell or {})
    return json.loads(config)["services"]


class Names(socketserver.BaseRequestHandler):
    """Answers a question for the addresses of `api`, as Docker's DNS does."""

    def handle(self):
        query, socket = self.request
        question = query[12 : query.index(0, 12) + 5]
        addresses = self.server.addresses() if question == b"\x03api\x00\x00\x01\x00\x01" else []
        records = [struct.pack("!HHHIH4s", 0xC00C, 1, 1, 600, 4, IPv4Address(a).packed) for a in addresses]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
        socket.sendto(header + question + b"".join(records), self.client_address)


class Compose:
    def __init__(self, cluster, dotenv):
        self.cluster, self.services = cluster, read_services(cluster.folder, dotenv=dotenv)
        self.pods, self.workers = [], []
        self.starting = []  # The addresses of containers that do not listen yet.
        self.haproxy, self.pod_port = program("haproxy"), free_port()
        self.dns = socketserver.UDPServer(("127.0.0.1", 0), Names)
        self.dns.addresses = lambda: [pod.host for pod in self.pods if pod.alive] + self.starting

    def __enter__(self):
        threading.Thread(target=self.dns.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.dns.shutdown()
        self.dns.server_close()

    def start_redis(self):
        name, *arguments = self.services["redis"]["command"]
        assert name == "redis-server"
        self.redis = self.cluster.redis(*arguments)

    def start_gateway(self):
        service, port = self.services["gateway"], free_port()
        (mount,) = service["volumes"]
        config = ROOT / Path(mount["source"]).relative_to(self.cluster.folder)
        command = [{"haproxy": self.haproxy, mount["target"]: config}.get(w, w) for w in service["command"]]
        addresses = {
            "GATEWAY_BIND": f"127.0.0.1:{port}",
            "GATEWAY_DNS": f"127.0.0.1:{self.dns.server_address[1]}",
            "GATEWAY_API": f"api:{self.pod_port}",
        }
        self.gateway = self.cluster.spawn(command, env=addresses)
        self.url = f"http://127.0.0.1:{port}"

    def start_pod(self):
        host = f"127.0.0.{len(self.pods) + 2}"
        pod = self._start("api", LLAMARELAY_HOST=host, LLAMARELAY_PORT=str(self.pod_port))
        pod.host, pod.url = host, f"http://{host}:{self.pod_port}"
        self.pods.append(pod)
        return pod

    def start_worker(self):
        self.workers.append(self._start("worker"))
        return self.workers[-1]

    def start_embedder(self):
        return self._start("embedder")

    def _start(self, name, **addresses):
        service = self.services[name]
        image = declared(
            service["build"]["target"], self.cluster.folder / f"root{len(self.cluster.processes)}"
        )
        env = {**image.env, **service["environment"], **addresses}
        env["LLAMARELAY_REDIS_URL"] = env["LLAMARELAY_REDIS_URL"].replace(
            "redis://redis:6379", self.redis.url
        )
        env.pop("HF_HOME", None)  # This machine's cache stands in for the volume.
        if folder := env.get("LLAMARELAY_CACHE_DIR"):
            (mount,) = (each for each in service["volumes"] if each["target"] == folder)
            env["LLAMARELAY_CACHE_DIR"] = str(self.cluster.folder / mount["source"])
        assert image.commands["ENTRYPOINT"] == ["llamarelay"]
        process = self.cluster.llamarelay(*service["command"], env=env)
        process.image = image
        return process
