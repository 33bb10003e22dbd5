"""The image and the chart without a container engine: a pod is the image's root in a chroot, with
the mounts, user and capabilities that its manifest names."""

import json
import os
import re
import shlex
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import yaml

import needs
from gateways import CACHE
from harness import BUILD, PATIENCE_S, ROOT, exchange, run, wait_until

CHART = ROOT / "packaging/helm/headgate"


def helm(*words, values=None, check=True):
    command = [needs.program(CACHE / "helm/bin/helm"), *words, CHART, "--values", "-"]
    return run(command, check, input=json.dumps(values or {}))


def render(values):
    """The manifests, by kind and name."""
    text = helm("template", "headgate", values=values).stdout
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(text) if it}


def instructions(stage):
    """Of the Containerfile's first or second stage: pairs of a keyword and its text."""
    text = (ROOT / "packaging/Containerfile").read_text().split("\nFROM ")[stage + 1]
    return re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE)


def make_image_root(root):
    run(
        [ROOT / "scripts/lib/image-root", root], env=os.environ | {"HEADGATE_BUILD_DIR": str(BUILD)}
    )
    return root


def write_volume(folder, files, mode=0o644, group=0):
    """As the kubelet does it: the names are links through ..data, which is swapped in one step."""
    version = folder / f"..{len(list(folder.iterdir()))}"
    version.mkdir()
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(mode)
        os.chown(version / name, 0, group)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class Pod:
    """With no `spec` it is the image as it comes. `sources` has the files of ConfigMaps and
    Secrets, by name. `host` is a Namespace, whose network and BPF filesystem it gets."""

    def __init__(self, root, folder, host, spec=None, sources=None):
        self.root, self.folder, self.host = root, folder, host
        image = instructions(1)
        self.container = spec["containers"][0] if spec else {}
        self.environment = dict(text.split("=") for word, text in image if word == "ENV")
        self.environment |= {it["name"]: it["value"] for it in self.container.get("env", [])}
        self.entry_point = json.loads(dict(image)["ENTRYPOINT"])
        self.arguments = json.loads(dict(image)["CMD"])
        self.identity = spec["securityContext"] if spec else {}
        self.user, self.group = dict(image)["USER"].split(":")
        self.volumes = {
            volume["name"]: self._make_volume(volume, sources)
            for volume in (spec["volumes"] if spec else [])
        }
        self.process = None

    def _make_volume(self, volume, sources):
        if volume.get("hostPath", {}).get("type") == "Directory":
            return volume["hostPath"]["path"]
        folder = self.folder / volume["name"]
        folder.mkdir(parents=True)
        group = self.identity.get("fsGroup", 0)
        os.chown(folder, 0, group)
        folder.chmod(0o755 if "hostPath" in volume else 0o2777 if group else 0o777)
        if "configMap" in volume:
            write_volume(folder, sources[volume["configMap"]["name"]], group=group)
        if secret := volume.get("secret"):
            write_volume(folder, sources[secret["secretName"]], secret["defaultMode"], group)
        return folder

    def _command(self, arguments):
        mounts = [["--bind", self.root, "/"], ["-t", "proc", "proc", "/proc"]]
        mounts += [["--bind", "-o", "ro", "/sys", "/sys"], ["--bind", "/dev", "/dev"]]
        for mount in self.container.get("volumeMounts", []):
            (self.root / mount["mountPath"][1:]).mkdir(parents=True, exist_ok=True)
            access = "ro" if mount.get("readOnly") else "rw"
            mounts.append(["--bind", "-o", access, self.volumes[mount["name"]], mount["mountPath"]])
        limits = self.container.get("securityContext", {})
        if limits.get("readOnlyRootFilesystem"):
            mounts.append(["-o", "remount,bind,ro", "/"])
        steps = [["mount", *words, f"{self.root}{target}"] for *words, target in mounts]

        kept = {f"cap_{name.lower()}" for name in limits.get("capabilities", {}).get("add", [])}
        every = re.search(r"Bounding set =(.*)", run(["capsh", "--print"]).stdout)[1].split(",")
        confine = [needs.program("capsh"), f"--drop={','.join(set(every) - kept)}", "--groups="]
        confine += [f"--chroot={self.root}", f"--gid={self.identity.get('runAsGroup', self.group)}"]
        confine += [f"--uid={self.identity.get('runAsUser', self.user)}", "--no-new-privs"]
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        (executable,) = self.entry_point
        steps.append(
            ["exec", "env", "-i", *variables, *confine, f"--shell={executable}", "--", *arguments]
        )
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "sh", "-c", script]

    def cli(self, *words):
        """As `kubectl exec` would."""
        return self.host.run(*self._command(words)).stdout

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def request(self, port, method, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
            with self.host.inside():
                connection.connect()
            return exchange(connection, method, path, body, headers)

    def passes(self, probe):
        target = self.container[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return self.request(ports[target["port"]], "GET", target["path"]).status == 200

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / "log", "w") as log:
            self.process = self.host.spawn(
                *self._command(self.arguments), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(lambda: " ready " in self.log or self.process.poll() is not None, "the pod")
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_S) == 0, self.log
        finally:
            self.process.kill()
