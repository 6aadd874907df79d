"""Keep runs of X decoded where the tasks run, for a method that reads X many times."""

from typing import Any

from ridgedask.graphs.base import Advance
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tasks import HeldRun, hold
from ridgedask.linalg.blas import spans
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph


def _size(run: HeldRun | None) -> int:
    return run.size if run else 0


def hold_runs(work: Pass, count: int, line_bytes: float, runner: Runner) -> dict[tuple[int, int], Any]:
    """Read the first `count` runs of a pass, for its `held`. Those beyond `line_bytes` for each line are left out.

    They stay for as long as their handles do. A worker that is lost has its runs read again.
    """
    runs, executor, held = between(work.sweep.runs[: count + 1]), runner.executor, dict[tuple[int, int], Any]()
    if not runs:
        return held

    def read(wave: list[slice], allowed: list[float], advance: Advance) -> int:
        """Returns the bytes of those that fitted."""
        graph, outputs = Graph(), []
        for lines, most in zip(wave, allowed, strict=True):
            run, window = work.run(lines), work.run(lines).window(lines)
            x, size = work.x.window(*window, graph), work.x.size_of(*window)
            outputs.append(graph.add("hold", hold, run, x, most, size=size))
        batch = executor.submit(
            graph, outputs + [graph.add("size", _size, each) for each in outputs], work.sweep, advance
        )
        batch.wait()
        sizes: list[int] = executor.fetch_all(batch.handles[len(wave) :])
        found = zip(wave, batch.handles, sizes, strict=False)
        held.update({(lines.start, lines.stop): handle for lines, handle, size in found if size})
        return sum(sizes)

    runner.progress.begin("Reading X to keep it", sum(work.x.size_of(*work.run(each).window(each)) for each in runs))
    shares = [line_bytes * (lines.stop - lines.start) for lines in runs]
    waves = spans(count, work.sweep.wave)
    spare = sum(shares) - sum(read(runs[span], shares[span], runner.progress.advance) for span in waves)
    # Non-zeros may crowd into a few runs, as those of the commonest words do. These get the room that others left.
    for lines, share in zip(runs, shares, strict=True):
        if (lines.start, lines.stop) not in held and (most := spare / runner.resources.processes) > share:
            spare -= read([lines], [most], None)
    return held
