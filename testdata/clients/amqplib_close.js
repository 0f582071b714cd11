// Closes amqplib's connection while publishes are in flight, many times. amqplib goes on writing
// after connection.close, and never finishes closing if the server has hung up by then.

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const amqp = require('amqplib');

const rounds = 50;
const publishes = 2000;
const patience = 30_000; // ms
const queue = `closing-${randomUUID()}`;

async function closeWithPublishesInFlight(round) {
  const connection = await amqp.connect(process.env.AMQP_URL);
  const channel = await connection.createChannel();
  const closed = new Promise((resolve, reject) => {
    connection.on('error', reject);
    connection.on('close', (error) => (error ? reject(error) : resolve()));
  });
  const hung = setTimeout(() => assert.fail(`round ${round} never finished closing`), patience);
  for (let count = 0; count < publishes; count++) {
    channel.sendToQueue(queue, Buffer.alloc(100));
  }
  await Promise.all([connection.close(), closed]);
  clearTimeout(hung);
}

async function main() {
  // Given no URL, amqplib would try localhost.
  assert.ok(process.env.AMQP_URL, 'AMQP_URL is not set');
  const connection = await amqp.connect(process.env.AMQP_URL);
  const channel = await connection.createChannel();
  await channel.assertQueue(queue, { durable: true });
  try {
    for (let round = 1; round <= rounds; round++) {
      await closeWithPublishesInFlight(round);
    }
  } finally {
    await channel.deleteQueue(queue);
    await connection.close();
  }
  console.log('ok');
}

main();
