"""Strict checks of the recipes, which ask the real programs and schemas. Each takes a file's text."""

import importlib.util
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import tempfile
import tomllib
import zipfile
from pathlib import Path

import dask.config
import dockerfile
import jsonschema
import typer
import yaml
from distributed.cli import dask_scheduler, dask_worker

from ridgedask.cli.main import app

ROOT = Path(__file__).parents[2]
PROGRAMS = ("dask", "ridgedask", "sbatch", "srun", "python deploy/slurm/adaptive.py", "docker compose", "kubectl")


def run(*words: str, stdin: str = "") -> str:
    environment = os.environ | {"DATA": "/stores"}
    done = subprocess.run(words, input=stdin, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command(words: list[str]) -> None:
    """The program's own parser accepts these words. Nothing is started."""
    match words:
        case ["dask", "scheduler" | "worker" as role, *rest]:
            main = (dask_scheduler if role == "scheduler" else dask_worker).main
            # Dask takes an unknown flag for an address, or for a preloaded module's argument.
            main.make_context(role, rest, ignore_unknown_options=False)
        case ["ridgedask", "fit" | "plan" as name, *rest]:
            typer.main.get_command(app).commands[name].make_context(name, rest)
        case ["python", "deploy/slurm/adaptive.py" as script, *rest]:
            _, rest = runpy.run_path(str(ROOT / script))["parser"].parse_known_args(rest)
            command(["ridgedask", "fit", *rest])
        case ["sbatch" | "srun" as program, *rest]:
            flags, rest = _leading_flags(rest)
            run(program, *flags, "--usage")
            if rest:
                command(["ridgedask", "fit", *rest[1:]] if program == "sbatch" else rest)
        case ["docker", "compose", "build" | "run" | "down" as name, *rest]:
            flags, rest = _leading_flags(rest)
            run("docker-compose", name, *flags, "--help")
            if rest:
                command(["ridgedask", *rest])
        case ["kubectl", *_]:
            run(*words, "--help")
        case _:
            raise AssertionError(f"No program is known for {words}")


def _leading_flags(words: list[str]) -> tuple[list[str], list[str]]:
    count = next((index for index, word in enumerate(words) if not word.startswith("-")), len(words))
    return words[:count], words[count:]


def shell(text: str) -> None:
    """Every command of PROGRAMS, every #SBATCH line, and every path into deploy/."""
    for path in re.findall(r"deploy/[\w/.-]*\w", text):
        assert (ROOT / path).exists(), f"{path} does not exist"
    lines = text.replace("\\\n", " ").replace("#SBATCH", "sbatch")
    found = re.findall(rf"^(?:\$ )?(?:\w+=\w+ )?((?:{'|'.join(PROGRAMS)}) .*?)(?: >>.*)?$", lines, re.MULTILINE)
    assert found
    for line in found:
        # Any flag that is given a variable would accept a number.
        command(shlex.split(re.sub(r'"\$[^"]*"', "1", line), comments=True))


def _strict(schema: dict) -> dict:
    """Kubernetes' schemas accept unknown keys, so they would pass a misspelling."""
    if "properties" in schema:
        schema["additionalProperties"] = False
    for inner in [*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(inner, dict):
            _strict(inner)
    return schema


def daskjob(text: str) -> None:
    package = Path(importlib.util.find_spec("dask_kubernetes").origin).parent
    crd_text = (package / "operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml").read_text()
    crd = yaml.load(crd_text, yaml.CSafeLoader)["spec"]
    (version,) = crd["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    schema["properties"] |= {
        "apiVersion": {"const": f"{crd['group']}/{version['name']}"},
        "kind": {"const": crd["names"]["kind"]},
        "metadata": {"properties": {"name": {"type": "string"}}},
    }
    job = yaml.safe_load(text)
    for error in jsonschema.Draft7Validator(_strict(schema)).iter_errors(job):
        raise AssertionError(f"{error.json_path}: {error.message}")

    cluster = job["spec"]["cluster"]["spec"]
    for pod in (job["spec"]["job"]["spec"], cluster["worker"]["spec"], cluster["scheduler"]["spec"]):
        (container,) = pod["containers"]
        words = container["command"] + container.get("args", [])
        command(words)
        assert pod["securityContext"]["runAsNonRoot"]
        for name in re.findall(r"\$\((\w+)\)", " ".join(words)):
            assert name in ("DASK_SCHEDULER_ADDRESS", "DASK_WORKER_NAME"), f"The operator does not set {name}"
        for variable in container.get("env", []):
            dask.config.get(variable["name"].removeprefix("DASK_").lower().replace("__", "."))
        volumes = {each["name"] for each in pod.get("volumes", [])}
        assert {each["name"] for each in container.get("volumeMounts", [])} <= volumes, "No such volume"

    service, (scheduler,) = cluster["scheduler"]["service"], cluster["scheduler"]["spec"]["containers"]
    labels = {"dask.org/cluster-name": job["metadata"]["name"], "dask.org/component": "scheduler"}
    assert service["selector"] == labels, "The service does not select the scheduler"
    assert service["type"] == "ClusterIP", "The scheduler is exposed"
    ports = {each["name"]: each["containerPort"] for each in scheduler["ports"]}
    assert {each["targetPort"]: each["port"] for each in service["ports"]} == ports, "The ports differ"


def compose(text: str) -> None:
    where = ("--file", "-", "--project-directory", str(ROOT / "deploy/docker"), "--profile", "*")
    services = json.loads(run("docker-compose", *where, "config", "--format", "json", stdin=text))["services"]
    for name, service in services.items():
        command((service.get("entrypoint") or []) + (service.get("command") or []))
        assert "network_mode" not in service, f"{name} leaves Compose's network"
        for port in service.get("ports", []):
            assert port.get("host_ip") == "127.0.0.1", f"{name} publishes beyond loopback"
        _not_root(service["user"])
    build = services["scheduler"]["build"]
    assert Path(build["context"]).samefile(ROOT) and (ROOT / build["dockerfile"]).is_file(), "No such Dockerfile"


def _not_root(user: str) -> None:
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", user), f"User {user} may be root"


def _stages(text: str) -> list[dict[str, list]]:
    """The steps of each stage, by instruction."""
    stages: list[dict[str, list]] = []
    for step in dockerfile.parse_string(text):
        if step.cmd == "FROM":
            stages.append({name: [] for name in ("FROM", "ARG", "COPY", "RUN", "USER", "WORKDIR", "CMD")})
        # The parser passes any word as an instruction, and any flag.
        assert step.cmd in stages[-1] and (step.cmd == "COPY" or not step.flags), (
            f"Unknown instruction: {step.original}"
        )
        stages[-1][step.cmd] += [[*step.flags, *step.value]] if step.cmd == "COPY" else step.value
    return stages


def _imitate(stage: dict[str, list], root: Path, wheels: str) -> None:
    """Copy and run as the stage that builds the wheel would, with `root` for its /."""
    admitted = (ROOT / ".dockerignore").read_text().splitlines()
    for *sources, target in stage["COPY"]:
        (folder := root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for source in sources:
            assert (ROOT / source).exists() and f"!{source}" in admitted, f"{source} is not in the build's context"
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, folder, ignore=shutil.ignore_patterns("*.so"), dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / source, folder)
    for script in stage["RUN"]:
        run(*(f"{root}{word}" if word.startswith("/") else word for word in shlex.split(script)))
    (wheel,) = (root / wheels.lstrip("/")).glob("*.whl")
    assert any(name.endswith(".so") for name in zipfile.ZipFile(wheel).namelist()), "The wheel has no native library"


def image(text: str) -> None:
    build, final = _stages(text)
    _not_root(final["USER"][-1] if final["USER"] else "0")
    (base, _, name), ((origin, wheels, copied),) = build["FROM"], final["COPY"]
    assert origin == f"--from={name}", f"No such stage: {origin}"
    # The full image has gcc, and the same C library as its slim twin.
    assert final["FROM"] == [f"{base}-slim"], f"{base} may have no compiler, or another C library"
    assert f"{copied}/*.whl" in final["RUN"][0], "The wheel is not installed"
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra in dict(each.split("=") for each in final["ARG"])["EXTRAS"].split(","):
        assert extra in extras, f"No extra is called {extra}"
    for script in final["RUN"]:
        run("shellcheck", "--shell=sh", "-", stdin=script)
        for program, *rest in map(shlex.split, script.split("&&")):
            run(program, *rest, "--help")
    with tempfile.TemporaryDirectory() as root:
        _imitate(build, Path(root), wheels)
