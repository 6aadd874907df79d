"""Keep runs of X decoded where the tasks run, for a method that reads X many times."""

from operator import truth
from typing import Any

from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tasks import hold
from ridgedask.linalg.blas import spans
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph


def hold_runs(work: Pass, count: int, line_bytes: float, runner: Runner) -> dict[tuple[int, int], Any]:
    """Read the first `count` runs of a pass, for its `held`. One that takes over `line_bytes` a line is left out.

    They stay for as long as their handles do. A worker that is lost has its runs read again.
    """
    runs, executor, held = between(work.sweep.runs[: count + 1]), runner.executor, dict[tuple[int, int], Any]()
    if runs:
        runner.progress.begin(
            "Reading X to keep it", sum(work.x.size_of(*work.run(each).window(each)) for each in runs)
        )
    for wave in (runs[span] for span in spans(count, work.sweep.wave)):
        graph, outputs = Graph(), []
        for lines in wave:
            window = work.run(lines).window(lines)
            arguments = work.run(lines), work.x.window(*window, graph), line_bytes * (lines.stop - lines.start)
            outputs.append(graph.add("hold", hold, *arguments, size=work.x.size_of(*window)))
        outputs += [graph.add("fits", truth, each) for each in outputs]
        batch = executor.submit(graph, outputs, work.sweep, runner.progress.advance)
        batch.wait()
        found = zip(wave, batch.handles, executor.fetch_all(batch.handles[len(wave) :]), strict=False)
        held |= {(lines.start, lines.stop): handle for lines, handle, fits in found if fits}
    return held
