"""A progress bar on stderr, with bytes, rate and time left."""

import threading

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from ridgedask.graphs.runner import Progress

# With progress="auto", work that ends sooner shows no bar.
PATIENCE_SECONDS = 1.0


class _Amount(bars.ProgressColumn):
    """The bytes read and their rate, or else the number of tasks done."""

    def render(self, task: bars.Task) -> Text:
        if not task.fields["in_bytes"]:
            return bars.MofNCompleteColumn().render(task)
        columns = bars.DownloadColumn(binary_units=True), bars.TransferSpeedColumn()
        return Text(" ").join(each.render(task) for each in columns)


class ProgressBar(Progress):
    def __init__(self, console: Console, delay: float) -> None:
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        figures = _Amount(), bars.TimeRemainingColumn()
        self._bars = bars.Progress(*columns, *figures, console=console, redirect_stdout=False)
        self.advance = self._advance
        self._timer = threading.Timer(delay, self._bars.start)
        self._timer.daemon = True
        self._timer.start()
        if not delay:
            self._timer.join()

    def begin(self, name: str, total: int, in_bytes: bool = True) -> None:
        for earlier in self._bars.task_ids[:-3]:
            self._bars.remove_task(earlier)
        # The rate is measured from the first advance. Tasks end in bursts, so let that be the start.
        self._bars.advance(self._bars.add_task(name, total=total, in_bytes=in_bytes), 0)

    def _advance(self, size: int) -> None:
        if size:
            self._bars.advance(self._bars.task_ids[-1], size)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._bars.live.is_started:
            self._bars.stop()


def choose_progress(setting: bool | str) -> Progress:
    if setting is False:
        return Progress()
    console = Console(stderr=True)
    if setting is True:
        return ProgressBar(console, 0.0)
    return ProgressBar(console, PATIENCE_SECONDS) if console.is_terminal or console.is_jupyter else Progress()
