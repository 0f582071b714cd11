"""Writes a stream, reads it in five ways and uses a work queue, with pika."""

import os
import sys
import time
import uuid
from datetime import datetime, timezone

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
channel = connection.channel()
channel.confirm_delivery()  # basic_publish now waits for its confirm, and raises on a nack.
stream = f"orders-{uuid.uuid4()}"
jobs = f"jobs-{uuid.uuid4()}"


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def publish(body, region):
    properties = pika.BasicProperties(headers={"x-stream-filter-value": region})
    channel.basic_publish("", stream, body, properties)


def read(count, arguments):
    """Returns the first count deliveries as (offset, body)."""
    orders = []
    with connection.channel() as reader:
        reader.basic_qos(prefetch_count=100)  # A stream needs a prefetch and manual acks.
        for method, properties, body in reader.consume(stream, arguments=arguments, inactivity_timeout=10):
            if method is None:
                break
            orders.append((properties.headers["x-stream-offset"], body.decode()))
            reader.basic_ack(method.delivery_tag)
            if len(orders) == count:
                break
    return orders


def use_stream():
    channel.queue_declare(stream, durable=True, arguments={
        "x-queue-type": "stream",
        "x-max-age": "7D",
        "x-max-length-bytes": 20_000_000_000,
    })
    publish("tea", "eu")
    publish("coffee", "us")
    time.sleep(1.1)  # AMQP timestamps are whole seconds.
    since = datetime.now(timezone.utc)
    publish("cocoa", "eu")
    publish("juice", "us")

    tea, coffee, cocoa, juice = enumerate(["tea", "coffee", "cocoa", "juice"])
    expect("first", read(4, {"x-stream-offset": "first"}), [tea, coffee, cocoa, juice])
    expect("last", read(1, {"x-stream-offset": "last"}), [juice])
    expect("offset", read(3, {"x-stream-offset": 1}), [coffee, cocoa, juice])
    expect("timestamp", read(2, {"x-stream-offset": since}), [cocoa, juice])
    expect("filter", read(2, {"x-stream-offset": "first", "x-stream-filter": "eu"}), [tea, cocoa])


def use_work_queue():
    channel.queue_declare(jobs, durable=True)
    channel.basic_publish("", jobs, "pack", pika.BasicProperties(delivery_mode=2))
    with connection.channel() as worker:
        worker.basic_qos(prefetch_count=1)
        deliveries = worker.consume(jobs)
        method, _, body = next(deliveries)
        expect("job", (body, method.redelivered), (b"pack", False))
        worker.basic_nack(method.delivery_tag, requeue=True)
        method, _, body = next(deliveries)
        expect("requeued job", (body, method.redelivered), (b"pack", True))
        worker.basic_ack(method.delivery_tag)
    expect("job after its ack", channel.basic_get(jobs), (None, None, None))


try:
    use_stream()
    use_work_queue()
finally:
    if channel.is_open:
        channel.queue_delete(stream)
        channel.queue_delete(jobs)
connection.close()
print("ok")
