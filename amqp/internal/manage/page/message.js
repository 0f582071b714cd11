// One message of a stream: a line that opens to show all of it.
import {get, path, toJSON} from './api.js';
import {badge, button, element, facts, link, problemLine, styled} from './dom.js';
import {eraseMessage} from './erase.js';
import {bytes, sentence, text, time} from './format.js';
import {bytesOf, hexPairs, isText, mostTextBytes, payloadView, save} from './payload.js';

// A page of messages has this much of each body. The rest is fetched for one that is opened.
export const listedBytes = 4096;
const previewCharacters = 200;
const previewHexBytes = 24;

async function fetchMessage(stream, offset, truncate = '') {
  const route = path('streams', stream.vhost, stream.name, 'messages');
  const {messages} = await get(route, {offset, before: BigInt(offset) + 1n, truncate});
  if (messages.length === 0) throw new Error('The stream no longer holds this message.');
  return messages[0];
}

// Text is quoted, so that its spaces show and "120" differs from 120.
function typed(value, type) {
  const moment = type === 'timestamp' && new Date(Number(value) * 1000);
  const note = moment && moment.getFullYear() < 10_000 ? `${type}, ${time(moment.getTime())}` : type;
  return element('span', {}, element('code', {}, toJSON(value)), ' ', styled('span', 'type', note));
}

function describe(message) {
  const {headers = {}, ...properties} = message.properties;
  const part = (title, pairs) => element('div', {}, element('h3', {}, title), pairs.length > 0 ? facts(pairs) : styled('p', 'note', 'None'));
  const property = ([name, value]) => [name, name === 'timestamp' ? typed(value, name) : element('code', {}, toJSON(value))];
  return styled('div', 'parts',
    part('Properties', Object.entries({exchange: message.exchange, routing_key: message.routing_key, ...properties}).map(property)),
    part('Headers', Object.entries(headers).map(([name, value]) => [name, typed(value, message.header_types?.[name] ?? '')])));
}

function opened(stream, message) {
  const problem = problemLine();
  const body = element('div', {}, payloadView(message));
  const reporting = work => async () => {
    try {
      await work();
      problem.textContent = '';
    } catch (error) {
      problem.textContent = sentence(error.message);
    }
  };
  const showAll = reporting(async () => body.replaceChildren(payloadView(await fetchMessage(stream, message.offset, mostTextBytes))));
  const download = reporting(async () => save(await fetchMessage(stream, message.offset), `${stream.name}-${message.offset}`));
  if (message.payload_bytes > listedBytes) showAll();
  return styled('div', 'opened', describe(message), body, problem, styled('div', 'tools',
    button('Download', download),
    stream.mayErase && button('Erase this message', () => eraseMessage(stream, message.offset), 'danger'),
    link('Link to this message', ['streams', stream.vhost, stream.name], {offset: message.offset})));
}

// The stream is {vhost, name, mayErase}.
export function messageRow(stream, message) {
  const tags = [message.properties.headers?.['x-stream-filter-value'] ?? []].flat();
  const preview = isText(message)
    ? [message.payload.slice(0, previewCharacters)]
    : [styled('span', 'type', 'binary'), ` ${hexPairs(bytesOf(message).subarray(0, previewHexBytes))}`];
  const row = element('details', {dataset: {offset: message.offset}},
    element('summary', {},
      styled('span', 'offset', String(message.offset)),
      styled('span', 'note time', time(message.timestamp)),
      styled('span', 'preview', ...tags.map(tag => badge(text(tag))), element('code', {}, ...preview)),
      styled('span', 'note numeric', bytes(message.payload_bytes))));
  row.addEventListener('toggle', () => row.append(opened(stream, message)), {once: true});
  return row;
}
