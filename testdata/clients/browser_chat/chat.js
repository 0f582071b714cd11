// A chat room in a web page, with @cloudamqp/amqp-client and no gateway.
// The site's back end answers /login with {url, user, token}. docs/chat.md explains the design.

import { AMQPWebSocketClient } from './amqp-websocket-client.mjs';

const room = 'room.lobby';
const pageSize = 20;
const element = (id) => document.getElementById(id);

// The offsets from oldest to newest are on the screen.
let oldest = Infinity;
let newest = -1;
// What the user has typed stays here until it is confirmed, and is sent again after a reconnection.
const unconfirmed = new Map();
let session = null;

function line(message) {
  const item = document.createElement('li');
  // The server has checked userId against the token. As textContent, a message cannot become markup.
  item.textContent = `${message.properties.userId}: ${message.bodyToString()}`;
  item.hidden = !message.properties.userId; // Nobody answers for it.
  return item;
}

const offsetOf = (message) => Number(message.properties.headers['x-stream-offset']);

function receive(message) {
  const offset = offsetOf(message);
  if (offset > newest) { // After a crash, the cursor may be a second behind.
    newest = offset;
    oldest = Math.min(oldest, offset);
    element('messages').append(line(message));
  }
  message.ack().catch(() => {}); // If the connection has gone, the message comes again.
}

async function send(id, text) {
  // The room's dedupe window drops a second copy of this ID.
  await session.channel.basicPublish('', room, text, { messageId: id, userId: session.user, headers: { 'x-stream-keys': `u:${session.user}` } });
  unconfirmed.delete(id);
}

async function showEarlier() {
  const page = [];
  const args = { 'x-stream-last': pageSize, 'x-stream-until': oldest === Infinity ? 'now' : oldest, 'x-stream-end': 'marker' };
  const channel = await session.connection.channel();
  await channel.prefetch(pageSize);
  await new Promise((resolve, reject) => {
    const collect = (message) => (message.properties.headers['x-stream-end'] ? resolve() : page.push(message));
    channel.basicConsume(room, { noAck: false, args }, collect).catch(reject);
  });
  await channel.close();
  const unseen = page.filter((message) => offsetOf(message) < oldest);
  element('messages').prepend(...unseen.map(line));
  oldest = Math.min(oldest, ...unseen.map(offsetOf));
  element('earlier').disabled = page.length < pageSize;
}

// Runs for the life of one connection. The server ends that when the token expires.
async function visit() {
  const { url, user, token } = await (await fetch(`/login${location.search}`)).json();
  const connection = new AMQPWebSocketClient({ url, username: user, password: token });
  const ended = new Promise((resolve) => { connection.onerror = resolve; });
  await connection.connect();
  const channel = await connection.channel();
  await channel.confirmSelect();
  await channel.prefetch(100);
  // The same arguments every time: x-stream-last only places a cursor that is new.
  await channel.basicConsume(room, { noAck: false, args: { 'x-stream-cursor': `${user}/web`, 'x-stream-last': pageSize } }, receive);
  session = { connection, channel, user };
  element('status').textContent = 'online';
  await Promise.race([ended, Promise.all([...unconfirmed].map(([id, text]) => send(id, text)))]);
  throw await ended;
}

element('say').onsubmit = (event) => {
  event.preventDefault();
  const id = crypto.randomUUID();
  unconfirmed.set(id, element('text').value);
  element('text').value = '';
  if (session) send(id, unconfirmed.get(id)).catch(() => {}); // It waits for the next connection.
};
element('earlier').onclick = () => session && showEarlier();

for (;;) {
  await visit().catch((error) => { element('status').textContent = `offline: ${error.message ?? 'no connection'}`; });
  session = null;
  await new Promise((resolve) => setTimeout(resolve, 300));
}
