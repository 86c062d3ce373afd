"""A stand-in for the kubelet, which runs a pod of the sink service with its projected volume."""

import base64
import itertools
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import httpx

from semel_core.config.format import SINK_SHARDS
from semel_operator import names
from tests.support.processes import wait_until

_numbers = itertools.count(1)


class SinkPod:
    """Its volume is refreshed only when the pod is touched, by swapping a link to a new folder as the kubelet does."""

    def __init__(self, api, folder, store_url, root_key, *, python=(sys.executable,), shards=SINK_SHARDS):
        number = next(_numbers)
        self.name = f"sink-{number}"
        # The operator dials a fixed port, so each pod has a loopback address of its own.
        self.address = f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}.{number}"
        self.url, self.admin_url = (f"http://{self.address}:{port}" for port in (8081, names.SERVICE_ADMIN_PORT))
        self.volume = folder / self.name
        self.log_file = folder / f"{self.name}.log"
        self._api, self._shards, self._files, self._ended = api, shards, None, threading.Event()
        (folder / "root-key").write_text(root_key)
        self._command = [*python, "-m", "semel", "serve", "sink", "--config", self.volume, "--store", store_url]
        self._command += ["--host", self.address, "--port", "8081", "--admin-port", str(names.SERVICE_ADMIN_PORT)]
        self._command += ["--root-key-file", folder / "root-key"]
        self._follower = threading.Thread(target=self._follow)

    def get(self, path):
        with suppress(httpx.TransportError):
            return httpx.get(self.admin_url + path, trust_env=False, timeout=30)

    def generations(self):
        return {key: sink["generation"] for key, sink in self.get("/configz").json()["sinks"].items()}

    def __enter__(self):
        self.volume.mkdir()
        self._project()
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        try:
            wait_until(lambda: self.process.poll() is not None or self.get("/readyz"))
            assert self.process.poll() is None, self.log_file.read_text()
        except BaseException:
            self.process.kill()
            raise
        status = {"phase": "Running", "podIP": self.address, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"labels": {names.COMPONENT_LABEL: "sink"}}
        self._api.apply(
            "pods", "semel", self.name, {"metadata": metadata, "spec": {"containers": []}, "status": status}
        )
        self._follower.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._follower.join()
        self._api.apply("pods", "semel", self.name, None)
        self.process.kill()
        self.process.wait()

    def _follow(self):
        seen = None
        while not self._ended.wait(0.02):
            if (pod := self._api.get("pods", "semel", self.name)) != seen:
                seen = pod
                self._project()

    def _project(self):
        files = {}
        for name in map(names.sinks_config, range(self._shards)):
            for plural, decode in (("configmaps", str.encode), ("secrets", base64.b64decode)):
                data = (self._api.get(plural, "semel", name) or {}).get("data", {})
                assert not data.keys() & files.keys()
                files |= {key: decode(value) for key, value in data.items()}
        if files == self._files:
            return
        before, self._files = self._files or {}, files
        link, old = self.volume / "..data", list(self.volume.glob("..2*"))
        fresh = self.volume / f"..2{os.urandom(4).hex()}"
        fresh.mkdir()
        for name, content in files.items():
            (fresh / name).write_bytes(content)
        (self.volume / "..data_tmp").symlink_to(fresh.name)
        (self.volume / "..data_tmp").replace(link)
        for name in files.keys() - before.keys():
            (self.volume / name).symlink_to(f"..data/{name}")
        for name in before.keys() - files.keys():
            (self.volume / name).unlink()
        for folder in old:
            shutil.rmtree(folder)
