"""Starts a Celery worker, gives it a task and gets the result over rpc://."""

import os
import subprocess
import sys
import uuid

from celery import Celery

# The worker imports this file too, and inherits the name.
name = os.environ.setdefault("TASK_QUEUE", f"tasks-{uuid.uuid4()}")
app = Celery("celery_task", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(task_default_queue=name, control_exchange=name, event_exchange=f"{name}.events")


@app.task(name="add")
def add(left, right):
    return left + right


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def main():
    worker = subprocess.Popen(
        [sys.executable, "-m", "celery", "--quiet", "--app=celery_task", "worker", "--concurrency=1"],
        cwd=os.path.dirname(os.path.abspath(__file__)),
    )
    try:
        expect("result", add.delay(40, 2).get(timeout=40), 42)
        # The worker holds these unacked, and raises its prefetch of 4 to make up for them.
        for _ in range(6):
            add.apply_async((0, 0), countdown=3600)
        expect("result beside tasks for later", add.delay(1, 2).get(timeout=20), 3)
        # Remote control goes through a fanout exchange and an expiring reply queue.
        replies = app.control.ping(timeout=10, limit=1)
        expect("ping", [list(reply.values()) for reply in replies], [[{"ok": "pong"}]])
    finally:
        worker.terminate()
        worker.wait()
        with app.connection() as connection:
            channel = connection.default_channel
            channel.queue_delete(name)
            channel.queue_delete(app.backend.binding.name)
            for exchange in name, f"{name}.pidbox", f"reply.{name}.pidbox", f"{name}.events":
                channel.exchange_delete(exchange)
    expect("exit status of the worker", worker.returncode, 0)
    print("ok")


if __name__ == "__main__":
    main()
