"""Writes a stream, reads it in five ways and uses a work queue, with aio-pika."""

import asyncio
import os
import uuid
from datetime import datetime, timezone

import aio_pika

stream = f"orders-{uuid.uuid4()}"
jobs = f"jobs-{uuid.uuid4()}"


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r}, want {want!r}")


async def use_stream(connection, channel):
    async def publish(body, region):
        # Channels confirm by default: this waits for the confirm, and raises on a nack.
        message = aio_pika.Message(body.encode(), headers={"x-stream-filter-value": region})
        await channel.default_exchange.publish(message, routing_key=stream)

    async def read(count, arguments):
        """Returns the first count deliveries as (offset, body)."""
        orders = []
        async with connection.channel() as reader:
            await reader.set_qos(prefetch_count=100)  # A stream needs a prefetch and manual acks.
            queue = await reader.get_queue(stream)
            async with queue.iterator(arguments=arguments, timeout=10) as messages:
                async for message in messages:
                    orders.append((message.headers["x-stream-offset"], message.body.decode()))
                    await message.ack()
                    if len(orders) == count:
                        break
        return orders

    await channel.declare_queue(stream, durable=True, arguments={
        "x-queue-type": "stream",
        "x-max-age": "7D",
        "x-max-length-bytes": 20_000_000_000,
    })
    await publish("tea", "eu")
    await publish("coffee", "us")
    await asyncio.sleep(1.1)  # AMQP timestamps are whole seconds.
    since = datetime.now(timezone.utc)
    await publish("cocoa", "eu")
    await publish("juice", "us")

    tea, coffee, cocoa, juice = enumerate(["tea", "coffee", "cocoa", "juice"])
    expect("first", await read(4, {"x-stream-offset": "first"}), [tea, coffee, cocoa, juice])
    expect("last", await read(1, {"x-stream-offset": "last"}), [juice])
    expect("offset", await read(3, {"x-stream-offset": 1}), [coffee, cocoa, juice])
    expect("timestamp", await read(2, {"x-stream-offset": since}), [cocoa, juice])
    expect("filter", await read(2, {"x-stream-offset": "first", "x-stream-filter": "eu"}), [tea, cocoa])


async def use_work_queue(connection, channel):
    queue = await channel.declare_queue(jobs, durable=True)
    job = aio_pika.Message(b"pack", delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
    await channel.default_exchange.publish(job, routing_key=jobs)
    attempts = []
    async with connection.channel() as worker:
        await worker.set_qos(prefetch_count=1)
        async with (await worker.get_queue(jobs)).iterator(timeout=10) as messages:
            async for message in messages:
                attempts.append((message.body, message.redelivered))
                if len(attempts) == 2:
                    await message.ack()
                    break
                await message.nack(requeue=True)
    expect("attempts at the job", attempts, [(b"pack", False), (b"pack", True)])
    expect("job after its ack", await queue.get(fail=False), None)


async def main():
    async with await aio_pika.connect_robust(os.environ["AMQP_URL"]) as connection:
        channel = await connection.channel()
        try:
            await use_stream(connection, channel)
            await use_work_queue(connection, channel)
        finally:
            if not channel.is_closed:
                await channel.queue_delete(stream)
                await channel.queue_delete(jobs)
    print("ok")


asyncio.run(main())
