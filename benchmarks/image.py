"""Runs the Dockerfile's own steps with no container engine, and then the main job in the result.

    sudo python -m benchmarks.image FOLDER

Each FROM starts from a fresh Debian 12 root that debootstrap made, with Debian's Python 3.11 in place of the
base image's. The job runs as the image's user, on a read-only root with only /data and /tmp writable.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

CHECKOUT = Path(__file__).parents[1]
BASE_PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates"
# A build finds its packages as the host does. An engine would lend it the first two as well.
HOST_FILES = ["etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt"]


@dataclass
class Stage:
    root: Path
    env: dict = field(default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"})
    workdir: str = "/"
    user: str = "0:0"
    commands: dict = field(default_factory=dict)

    def command(self, arguments, *, read_only=False):
        """The mounts live in a namespace of their own, so they end with the command."""
        root = shlex.quote(str(self.root))
        mounts = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc"]
        mounts += [f"mount -t tmpfs tmpfs {root}/{each}" for each in ("tmp", "dev/shm")]
        if read_only:
            mounts += [f"mount --bind {root}/data {root}/data", f"mount -o remount,bind,ro {root}"]
        settings = [f"{name}={value}" for name, value in self.env.items()]
        inside = ["chroot", f"--userspec={self.user}", str(self.root), "env", "-i", "-C", self.workdir]
        script = " && ".join([*mounts, f"exec {shlex.join([*inside, *settings, *arguments])}"])
        return ["unshare", "--mount", "sh", "-c", script]


def make_base(folder):
    if not (base := folder / "base").exists():
        packages = f"--include={BASE_PACKAGES}"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", base], check=True)
        for name in HOST_FILES:
            shutil.copyfile(Path("/", name), base / name)
    return base


def instructions():
    text = re.sub(r"^#.*\n", "", (CHECKOUT / "Dockerfile").read_text(), flags=re.MULTILINE)
    return [line.split(maxsplit=1) for line in text.replace("\\\n", " ").splitlines() if line.strip()]


def build(folder):
    base, stages = make_base(folder), {}
    for word, rest in instructions():
        print(word, " ".join(rest.split()), flush=True)
        if word == "FROM":
            name = rest.partition(" AS ")[2] or "image"
            stages[name] = stage = Stage(folder / name)
            shutil.rmtree(stage.root, ignore_errors=True)
            subprocess.run(["cp", "-a", base, stage.root], check=True)
        elif word in ("ARG", "ENV"):
            pairs = (each.split("=", 1) for each in shlex.split(rest))
            stage.env |= {name: value.replace("${PATH}", stage.env["PATH"]) for name, value in pairs}
        elif word == "WORKDIR":
            stage.workdir = rest
            (stage.root / rest[1:]).mkdir(exist_ok=True)
        elif word == "COPY":
            *sources, target = rest.split()
            source = stages[sources.pop(0)[len("--from=") :]].root if "--from=" in rest else CHECKOUT
            place = stage.root / Path(stage.workdir, target).relative_to("/")
            subprocess.run(["cp", "-a", *(source / each.lstrip("/") for each in sources), place], check=True)
        elif word == "RUN":
            subprocess.run(stage.command(["sh", "-c", rest]), check=True)
        elif word == "USER":
            stage.user = rest
        elif word in ("HEALTHCHECK", "ENTRYPOINT", "CMD"):
            stage.commands[word] = json.loads(rest[rest.index("[") :])
        elif word not in ("VOLUME", "EXPOSE"):
            raise SystemExit(f"{word} is not supported.")
    return stage


def main_job(image):
    """The default command would listen on every address, so the server is kept to loopback."""

    def run(*arguments, check=True):
        return subprocess.run(image.command(arguments, read_only=True), check=check)

    calibrant, key = image.commands["ENTRYPOINT"], os.urandom(32).hex()
    shutil.copy(CHECKOUT / "examples/make_churn.py", image.root / "data")
    run("python", "make_churn.py")
    run(*calibrant, "train", "churn.csv", "--model=churn", "--target=churned", "--fp-cost=1", "--fn-cost=5")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 8000))  # the health check names this port, so it must be ours
    image.env["CALIBRANT_ADMIN_KEY"] = key
    serve = [each.replace("0.0.0.0", "127.0.0.1") for each in image.commands["CMD"]]
    with subprocess.Popen(image.command([*calibrant, *serve], read_only=True)) as server:
        try:
            deadline = time.monotonic() + 120
            while run(*image.commands["HEALTHCHECK"], check=time.monotonic() > deadline).returncode:
                time.sleep(5)
            headers = {"Authorization": f"Bearer {key}"}
            with httpx2.Client(base_url="http://127.0.0.1:8000", headers=headers, trust_env=False) as http:
                case = {"id": "c-1", "features": {"tenure": 3, "plan": "basic", "tickets": 4}}
                print(http.post("/predict", json=case).raise_for_status().json())
                print(http.post("/outcomes", json={"id": "c-1", "label": 1}).raise_for_status().json())
                print(http.get("/calibration/health", timeout=60).raise_for_status().json()["summary"])
                for page in ("/", "/?model=churn", "/metrics"):
                    http.get(page, timeout=60).raise_for_status()
        finally:
            server.terminate()
    run(*calibrant, "db", "check")
    subprocess.run(["du", "-sm", image.root], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main_job(build(parser.parse_args().folder.resolve()))
