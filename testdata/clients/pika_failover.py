"""Writes and reads a stream across the death of a cluster's leader, with pika.

AMQP_NODES lists the nodes as HOST:PORT,HOST:PORT.
"""

import os
import sys
import time

import pika

STREAM = "failover-pika"
MESSAGES = 400


class Work:
    """Carries on from the first message that was not confirmed, and from the first offset that was not read."""

    def __init__(self):
        self.confirmed = 0
        self.next_offset = 0
        self.bodies = []

    def receive(self, channel, method, properties, body):
        self.next_offset = properties.headers["x-stream-offset"] + 1
        self.bodies.append(int(body))
        channel.basic_ack(method.delivery_tag)

    def run(self, connection):
        channel = connection.channel()
        channel.queue_declare(STREAM, durable=True, arguments={"x-queue-type": "stream"})
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=100)
        channel.basic_consume(STREAM, self.receive, arguments={"x-stream-offset": self.next_offset})
        while self.confirmed < MESSAGES:
            # The sequence makes the server drop a copy that it already has.
            headers = {"x-stream-producer": "writer", "x-stream-sequence": self.confirmed}
            channel.basic_publish("", STREAM, str(self.confirmed), pika.BasicProperties(headers=headers))
            self.confirmed += 1
            if self.confirmed == MESSAGES // 2:
                print("ready for the leader to be killed", flush=True)
            connection.sleep(0.005)
        while len(self.bodies) < MESSAGES:
            connection.process_data_events(time_limit=1)


def main():
    # Given a list, pika tries each node in turn.
    nodes = [pika.URLParameters(f"amqp://{node}") for node in os.environ["AMQP_NODES"].split(",")]
    work = Work()
    while len(work.bodies) < MESSAGES or work.confirmed < MESSAGES:
        try:
            with pika.BlockingConnection(nodes) as connection:
                work.run(connection)
        except pika.exceptions.AMQPConnectionError as error:
            print(f"connecting again: {error!r}", file=sys.stderr)
            time.sleep(0.1)
    assert work.bodies == list(range(MESSAGES)), work.bodies
    print("ok")


main()
