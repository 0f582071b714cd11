// Publishes and reads while the server is killed three times, with amqp-connection-manager.
// What was not confirmed is sent again, which the dedupe window makes safe. The library
// consumes again with its first arguments, which the cursor makes safe.

const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const manager = require('amqp-connection-manager');

const stream = 'managed';
const kills = 3;
const perKill = 400;
const total = (kills + 1) * perKill;

async function main() {
  assert.ok(process.env.AMQP_URL, 'AMQP_URL is not set');
  const connect = (seconds) => manager.connect([process.env.AMQP_URL], { reconnectTimeInSeconds: seconds });
  // The reader comes back later than the writer, so that far more than its x-stream-last passes meanwhile.
  const [writing, reading] = [connect(0.1), connect(1)];
  const declare = (channel) => channel.assertQueue(stream, { arguments: { 'x-queue-type': 'stream', 'x-stream-dedupe-window': '10m' } });
  const writer = writing.createChannel({ setup: declare });
  const reader = reading.createChannel({ setup: declare });
  await reader.waitForConnect();

  const bodies = [];
  await reader.consume(stream, (message) => {
    const offset = message.properties.headers['x-stream-offset'];
    assert.ok(offset <= bodies.length, `offset ${offset} came after ${bodies.length - 1}`);
    bodies[offset] = Number(message.content);
    reader.ack(message);
  }, { prefetch: 100, arguments: { 'x-stream-cursor': 'reader', 'x-stream-last': 5 } });

  // The library keeps what it has not sent yet, but fails what was in flight when the connection broke.
  const send = (number) => writer.sendToQueue(stream, Buffer.from(String(number)), { messageId: `m${number}` }).catch(() => send(number));
  const confirms = [];
  for (let number = 0; number < total; number++) {
    confirms.push(send(number));
    if (number > 0 && number % perKill === 0) {
      // Each kill meets a reader that is connected, and a writer with messages in flight.
      while (bodies.length < number - 20) await sleep(10);
      const lost = new Promise((resolve) => writing.once('disconnect', resolve));
      console.log('ready to be killed');
      confirms.push(lost);
    }
    await sleep(1);
  }
  await Promise.all(confirms);
  const { messageCount } = await writer.checkQueue(stream);
  assert.equal(messageCount, total);
  while (bodies.length < total) await sleep(10);
  assert.deepEqual([...bodies].sort((x, y) => x - y), Array.from({ length: total }, (_, number) => number));
  await Promise.all([writing.close(), reading.close()]);
  console.log('ok');
}

main();
