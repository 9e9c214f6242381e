"""Drives the engine with no queue around it."""

import threading

from shared.protocol.events import Delta, Failure, Usage
from shared.protocol.job import FORMAT_VERSION, Chat, Job, Message, Sampling
from worker.serving.prepare import prepare


def job_of(content="Hello", *, tenant="t", chat=None, retention="disk", **sampling):
    task = Chat(**{"kind": "chat", "messages": [Message(role="user", content=content)], **(chat or {})})
    return Job(
        version=FORMAT_VERSION,
        id="0" * 32,
        request_id="r",
        model="m",
        tenant=tenant,
        created=1_700_000_000,
        task=task,
        retention=retention,
        sampling=Sampling(**{"seed": 1, **sampling}),
    )


class Bench:
    """One engine whose cache lasts from one `run` to the next."""

    def __init__(self, model):
        self.model = model
        self.engine = model.engine()

    def run(self, *jobs, history=()):
        """Submit all jobs before the first step, and return the events of each."""
        logs, crashes, ended = [[] for _ in jobs], [], threading.Semaphore(0)

        def emitter(log):
            def emit(events):
                log.extend(events)
                if isinstance(events[-1], Usage | Failure):
                    ended.release()

            return emit

        def crash(error):
            crashes.append(error)
            ended.release(len(jobs))

        for job, log in zip(jobs, logs, strict=True):
            self.engine.submit(prepare(self.model, job, list(history), emitter(log))[0])
        thread = self.engine.start(crash)
        for _ in jobs:
            ended.acquire()
        self.engine.stop()
        thread.join()
        if crashes:
            raise crashes[0]
        return logs


def tokens_of(events, choice=0):
    return [token for e in events if isinstance(e, Delta) and e.choice == choice for token in e.tokens]
