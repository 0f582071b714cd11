// Writes a stream with the Node.js stream client and with amqplib, and reads each one's messages with the other.

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const amqp = require('amqplib');
const rabbit = require('rabbitmq-stream-js-client');

const stream = `orders-${randomUUID()}`;

function order(id, region) {
  return {
    messageProperties: { messageId: id, contentType: 'text/plain' },
    applicationProperties: { region, total: 7 },
    messageAnnotations: { 'x-trace': `t-${id}` },
  };
}

// Calls send, and waits for that many confirms.
async function publish(client, options, count, send) {
  const publisher = await client.declarePublisher({ stream, ...options }, options.filter);
  const confirmed = new Promise((resolve, reject) => {
    publisher.on('publish_confirm', (error, ids) => {
      count -= ids.length;
      if (error) reject(new Error(`publish error ${error}`));
      else if (count === 0) resolve();
    });
  });
  await send(publisher);
  await publisher.flush();
  await confirmed;
  return publisher;
}

// Returns the first count messages that a consumer gets, and the consumer.
async function read(client, count, options) {
  const messages = [];
  let done;
  const all = new Promise((resolve) => { done = resolve; });
  const consumer = await client.declareConsumer({ stream, offset: rabbit.Offset.first(), ...options }, (message) => {
    if (messages.push(message) === count) done();
  });
  await all;
  return { messages, consumer, bodies: messages.map((message) => message.content.toString()) };
}

async function main() {
  const url = new URL(process.env.STREAM_URL);
  const client = await rabbit.connect({ hostname: url.hostname, port: Number(url.port), username: url.username, password: url.password, vhost: '/' });
  await client.createStream({ stream, arguments: { 'max-age': '1h' } });
  const connection = await amqp.connect(process.env.AMQP_URL);
  const channel = await connection.createConfirmChannel();

  const filter = (message) => message.applicationProperties.region;
  const named = await publish(client, { publisherRef: 'shop', filter }, 3, async (publisher) => {
    await publisher.basicSend(1n, Buffer.from('a'), order('a', 'eu'));
    await publisher.basicSend(2n, Buffer.from('b'), order('b', 'us'));
    await publisher.basicSend(2n, Buffer.from('b'), order('b', 'us')); // a duplicate
  });
  assert.equal(await named.getLastPublishingId(), 2n);
  await publish(client, {}, 1, (publisher) => publisher.sendSubEntries([{ content: Buffer.from('c'), ...order('c', 'us') }]));
  channel.sendToQueue(stream, Buffer.from('d'), {
    messageId: 'd', persistent: true, headers: { 'x-stream-filter-value': 'eu', region: 'eu', 'x-trace': 't-d' },
  });
  await channel.waitForConfirms();

  await channel.prefetch(100);
  const overAMQP = await new Promise((resolve) => {
    const seen = [];
    channel.consume(stream, (message) => {
      if (message === null) return; // The stream has been deleted.
      const { content, properties } = message;
      if (seen.push([content.toString(), properties.messageId, properties.headers['x-trace']]) === 4) resolve(seen);
    }, { arguments: { 'x-stream-offset': 'first' } });
  });
  assert.deepEqual(overAMQP, ['a', 'b', 'c', 'd'].map((id) => [id, id, `t-${id}`]));

  const { messages, consumer, bodies } = await read(client, 4, { consumerRef: 'billing', singleActive: true });
  assert.deepEqual(bodies, ['a', 'b', 'c', 'd']);
  const converted = messages[3];
  assert.deepEqual([converted.offset, converted.messageProperties.messageId, converted.messageAnnotations['x-trace']], [3n, 'd', 't-d']);
  await consumer.storeOffset(2n);
  assert.equal(await consumer.queryOffset(), 2n);
  const postFilterFunc = (message) => message.applicationProperties.region === 'eu';
  assert.deepEqual((await read(client, 2, { filter: { values: ['eu'], postFilterFunc, matchUnfiltered: false } })).bodies, ['a', 'd']);

  // The client closes a connection when it hears of a deletion, and can hang if it is closed meanwhile.
  await client.close();
  await channel.deleteQueue(stream);
  await connection.close();
  console.log('ok');
}

main().then(() => process.exit(0), (error) => {
  console.error(error);
  process.exit(1);
});
