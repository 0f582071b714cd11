// Writes a stream, reads it in five ways and uses a work queue, with amqplib.

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const { setTimeout: sleep } = require('node:timers/promises');
const amqp = require('amqplib');

const stream = `orders-${randomUUID()}`;
const jobs = `jobs-${randomUUID()}`;

function expect(what, got, want) {
  assert.deepEqual(got, want, `${what}: got ${JSON.stringify(got)}, want ${JSON.stringify(want)}`);
}

async function useStream(connection, channel) {
  async function publish(body, region) {
    channel.sendToQueue(stream, Buffer.from(body), { headers: { 'x-stream-filter-value': region } });
    await channel.waitForConfirms();
  }

  // Returns the first count deliveries as [offset, body].
  async function read(count, consumerArguments) {
    const orders = [];
    const reader = await connection.createChannel();
    await reader.prefetch(100); // A stream needs a prefetch and manual acks.
    await new Promise((resolve, reject) => {
      reader.consume(stream, (message) => {
        orders.push([message.properties.headers['x-stream-offset'], message.content.toString()]);
        reader.ack(message);
        if (orders.length === count) resolve();
      }, { arguments: consumerArguments }).catch(reject);
    });
    await reader.close();
    return orders;
  }

  await channel.assertQueue(stream, {
    durable: true,
    arguments: { 'x-queue-type': 'stream', 'x-max-age': '7D', 'x-max-length-bytes': 20_000_000_000 },
  });
  await publish('tea', 'eu');
  await publish('coffee', 'us');
  await sleep(1100); // AMQP timestamps are whole seconds.
  // amqplib does not encode a Date, and a plain number would be an offset.
  const since = { '!': 'timestamp', value: Math.floor(Date.now() / 1000) };
  await publish('cocoa', 'eu');
  await publish('juice', 'us');

  const [tea, coffee, cocoa, juice] = ['tea', 'coffee', 'cocoa', 'juice'].entries();
  expect('first', await read(4, { 'x-stream-offset': 'first' }), [tea, coffee, cocoa, juice]);
  expect('last', await read(1, { 'x-stream-offset': 'last' }), [juice]);
  expect('offset', await read(3, { 'x-stream-offset': 1 }), [coffee, cocoa, juice]);
  expect('timestamp', await read(2, { 'x-stream-offset': since }), [cocoa, juice]);
  expect('filter', await read(2, { 'x-stream-offset': 'first', 'x-stream-filter': 'eu' }), [tea, cocoa]);
}

async function useWorkQueue(connection, channel) {
  await channel.assertQueue(jobs, { durable: true });
  channel.sendToQueue(jobs, Buffer.from('pack'), { persistent: true });
  await channel.waitForConfirms();

  const attempts = [];
  const worker = await connection.createChannel();
  await worker.prefetch(1);
  await new Promise((resolve, reject) => {
    worker.consume(jobs, (message) => {
      attempts.push([message.content.toString(), message.fields.redelivered]);
      if (attempts.length === 1) {
        worker.nack(message);
      } else {
        worker.ack(message);
        resolve();
      }
    }).catch(reject);
  });
  await worker.close();
  expect('attempts at the job', attempts, [['pack', false], ['pack', true]]);
  expect('job after its ack', await channel.get(jobs), false);
}

async function main() {
  // Given no URL, amqplib would try localhost.
  assert.ok(process.env.AMQP_URL, 'AMQP_URL is not set');
  const connection = await amqp.connect(process.env.AMQP_URL);
  const channel = await connection.createConfirmChannel();
  try {
    await useStream(connection, channel);
    await useWorkQueue(connection, channel);
  } finally {
    await channel.deleteQueue(stream);
    await channel.deleteQueue(jobs);
    await connection.close();
  }
  console.log('ok');
}

main();
