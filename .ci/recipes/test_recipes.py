"""Every recipe passes its check, and fails it once a mistake is put in. .ci/deploy supplies the tools."""

import runpy
from pathlib import Path

import pytest

checks = runpy.run_path(str(Path(__file__).with_name("checks.py")))

PAGE, SBATCH, DASKJOB = "README.md", "slurm/fit.sbatch", "kubernetes/daskjob.yaml"
COMPOSE, IMAGE = "docker/compose.yaml", "docker/Dockerfile"
CHECKS = {PAGE: "shell", SBATCH: "shell", DASKJOB: "daskjob", COMPOSE: "compose", IMAGE: "image"}

# The file, some of its text, a mistake in its place, and what the failure must say.
MISTAKES = [
    (PAGE, "--protocol", "--protocal", "--protocal"),
    (PAGE, "--nthreads 8", "--nthreads eight", "eight"),
    (PAGE, "--alpha", "--alpah", "--alpah"),
    (PAGE, "--memory-limit 8GiB", "--memory 8GiB", "--memory"),
    (PAGE, "--nodes", "--nodse", "--nodse"),
    (PAGE, "--max-jobs", "--max-job", "--max-job"),
    (PAGE, "--rm", "--rn", "--rn"),
    (PAGE, "--follow", "--folow", "--folow"),
    (PAGE, "deploy/kubernetes", "deploy/k8s", "does not exist"),
    (SBATCH, "--requeue", "--reqeue", "--reqeue"),
    (SBATCH, "--mem=32G", "--mem=lots", "--mem"),
    (SBATCH, "--kill-on-bad-exit", "--kill-on-exit", "--kill-on-exit"),
    (SBATCH, "--death-timeout", "--dead-timeout", "--dead-timeout"),
    (SBATCH, "fit --scheduler", "fit --sheduler", "--sheduler"),
    (DASKJOB, "kind: DaskJob", "kind: DaskJobs", "kind"),
    (DASKJOB, "restartPolicy", "restartPolicey", "restartPolicey"),
    (DASKJOB, "replicas", "replica", "replica"),
    (DASKJOB, "readOnly", "readonly", "readonly"),
    (DASKJOB, '--nthreads, "8"', "--nthreads, 8", "not of type 'string'"),
    (DASKJOB, "--no-dashboard", "--no-dashbord", "--no-dashbord"),
    (DASKJOB, "[dask, scheduler]", "[dask-scheduler]", "No program"),
    (DASKJOB, "DASK_WORKER_NAME", "DASK_WORKER", "does not set"),
    (DASKJOB, "TIMEOUTS", "TIMEOUT", "timeout"),
    (DASKJOB, "{name: data, mountPath", "{name: date, mountPath", "No such volume"),
    (DASKJOB, "cluster-name: ridgedask", "cluster-name: other", "does not select"),
    (DASKJOB, "ClusterIP", "LoadBalancer", "exposed"),
    (DASKJOB, "targetPort: tcp-comm", "targetPort: comm", "ports differ"),
    (COMPOSE, "mem_limit", "memory_limit", "memory_limit"),
    (COMPOSE, "--nthreads", "--threads", "--threads"),
    (COMPOSE, "fit, --scheduler", "fit, --sheduler", "--sheduler"),
    (COMPOSE, "127.0.0.1:8787:8787", "8787:8787", "beyond loopback"),
    (COMPOSE, "1000:1000", "0:0", "may be root"),
    (COMPOSE, "context: ../..", "context: ..", "No such Dockerfile"),
    (IMAGE, "WORKDIR", "WORKDRI", "Unknown instruction"),
    (IMAGE, "USER 1000:1000", "", "may be root"),
    (IMAGE, "COPY ridgedask", "COPY docs", "not in the build's context"),
    (IMAGE, "tables", "tabels", "No extra"),
    (IMAGE, "--no-cache-dir", "--no-cash-dir", "--no-cash-dir"),
    (IMAGE, "--create-home", "--make-home", "--make-home"),
    (IMAGE, '[$EXTRAS]"', '"[$EXTRAS]', "SC2086"),
    (IMAGE, "3.11 AS", "3.11-slim AS", "no compiler"),
    (IMAGE, "--from=build", "--from=built", "No such stage"),
    (IMAGE, "(ls /wheels", "(ls /dist", "not installed"),
    (IMAGE, " hatch_build.py", "", "hatch_build.py"),
]


def text_of(name):
    return (checks["ROOT"] / "deploy" / name).read_text()


@pytest.mark.parametrize("name", CHECKS)
def test_the_recipe_passes(name):
    checks[CHECKS[name]](text_of(name))


@pytest.mark.parametrize(("name", "right", "wrong", "message"), MISTAKES)
def test_a_mistake_fails(name, right, wrong, message):
    assert right in text_of(name)
    with pytest.raises(Exception, match=message):
        checks[CHECKS[name]](text_of(name).replace(right, wrong))
