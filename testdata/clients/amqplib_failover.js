// Writes and reads a stream across the death of a cluster's leader, with amqplib.
// AMQP_NODES lists the nodes as HOST:PORT,HOST:PORT.

const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const amqp = require('amqplib');

const stream = 'failover-amqplib';
const messages = 400;
const bodies = [];
let confirmed = 0;
let nextOffset = 0;

// Carries on from the first message that was not confirmed, and from the first offset that was not read.
async function work(connection) {
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(stream, { durable: true, arguments: { 'x-queue-type': 'stream' } });
  await channel.prefetch(100);
  let open = true;
  channel.on('close', () => { open = false; });
  await channel.consume(stream, (message) => {
    nextOffset = message.properties.headers['x-stream-offset'] + 1;
    bodies.push(message.content.toString());
    if (open) channel.ack(message);
  }, { arguments: { 'x-stream-offset': nextOffset } });

  while (confirmed < messages) {
    // The sequence makes the server drop a copy that it already has.
    const headers = { 'x-stream-producer': 'writer', 'x-stream-sequence': confirmed };
    channel.sendToQueue(stream, Buffer.from(String(confirmed)), { headers });
    await channel.waitForConfirms();
    confirmed++;
    if (confirmed === messages / 2) console.log('ready for the leader to be killed');
    await sleep(5);
  }
  while (bodies.length < messages) {
    await channel.checkQueue(stream);
  }
  await connection.close();
}

async function main() {
  const nodes = process.env.AMQP_NODES.split(',');
  for (let attempt = 0; bodies.length < messages || confirmed < messages; attempt++) {
    try {
      const connection = await amqp.connect(`amqp://${nodes[attempt % nodes.length]}`);
      connection.on('error', () => {}); // The call that is under way fails too.
      await work(connection);
    } catch (error) {
      console.error(`connecting again: ${error.message}`);
      await sleep(100);
    }
  }
  assert.deepEqual(bodies, Array.from({ length: messages }, (_, number) => String(number)));
  console.log('ok');
}

main();
