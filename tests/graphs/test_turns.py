"""Fits that share a process keep to their own plans."""

import time
from concurrent.futures import ThreadPoolExecutor

from ridgedask.graphs.tasks import taking_turns
from ridgedask.linalg.threads import allowed


def test_tasks_run_only_beside_those_of_the_same_pace():
    running = []

    def task(pace):
        with taking_turns(*pace):
            running.append(pace)
            time.sleep(0.002)
            seen = list(running), allowed()
            running.remove(pace)
        return seen

    paces = [(3, 1), (3, 1), (3, 1), (3, 1), (1, 2), (1, 2), (2, 1)] * 6
    with ThreadPoolExecutor(8) as pool:
        for pace, (beside, threads) in zip(paces, pool.map(task, paces), strict=True):
            assert set(beside) == {pace} and len(beside) <= pace[0] and threads == pace[1]
