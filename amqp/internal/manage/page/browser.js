import {attempt, get, latestOnly} from './api.js';
import {button, card, element, problemLine, styled} from './dom.js';
import {bytes, count, text, time} from './format.js';

const pageSize = 20, shownBytes = 16_384;

const fields = [
  ['from', 'From', {type: 'datetime-local', step: 1}],
  ['to', 'To', {type: 'datetime-local', step: 1}],
  ['key', 'Key', {placeholder: 'order_42 or order_*'}],
  ['id', 'Message id', {}],
  ['tags', 'Tags', {placeholder: 'TagA || TagC'}],
  ['sql', 'SQL', {placeholder: "amount > 100 AND city IN ('Oslo', 'Lima')"}],
];

function row(message) {
  const {headers = {}, ...properties} = message.properties;
  const facts = [['exchange', message.exchange], ['routing_key', message.routing_key], ...Object.entries(properties), ...Object.entries(headers)];
  const tags = [headers['x-stream-filter-value'] ?? []].flat();
  const isText = message.payload_encoding === 'string';
  const notes = [isText ? '' : 'Shown in base64.', message.payload_bytes > shownBytes ? `Only the first ${bytes(shownBytes)} are shown.` : ''];
  return element('details', {},
    element('summary', {},
      styled('span', 'offset', String(message.offset)),
      styled('span', 'note', time(message.timestamp)),
      styled('span', 'tags', ...tags.map(tag => styled('span', 'badge', text(tag)))),
      isText ? element('code', {}, message.payload.slice(0, 200)) : styled('span', 'note', 'binary'),
      styled('span', 'note numeric', bytes(message.payload_bytes))),
    element('dl', {}, ...facts.flatMap(([name, value]) => [element('dt', {}, name), element('dd', {}, text(value))])),
    element('pre', {}, message.payload),
    styled('p', 'note', notes.join(' ')));
}

// Pages through the messages of the stream at a route, newest at the top.
export function messageBrowser(signal, route) {
  let conditions = {}, shown = [];
  const fresh = latestOnly(signal), problem = problemLine();
  const rows = styled('div', 'messages'), summary = styled('span', 'note');

  // With an offset it reads forwards from there, and otherwise back from before, or from the end.
  const load = place => attempt(problem, async () => {
    const forwards = 'offset' in place;
    const extent = forwards ? {limit: pageSize} : {last: pageSize + 1}; // one more tells whether there are older ones
    summary.textContent = 'Searching…';
    let page;
    try {
      page = await get(`${route}/messages`, {...conditions, ...place, ...extent, truncate: shownBytes}, fresh());
    } catch (error) {
      if (error.name !== 'AbortError') show([], false, false);
      throw error;
    }
    show(page.messages.slice(-pageSize), forwards ? place.offset > 0 : page.messages.length > pageSize, forwards ? page.next !== null : 'before' in place);
  });

  function show(messages, hasOlder, hasNewer) {
    shown = messages;
    rows.replaceChildren(...shown.toReversed().map(row));
    summary.textContent = shown.length === 0 ? 'No messages' : `Offsets ${count(shown[0].offset)} to ${count(shown.at(-1).offset)}`;
    older.disabled = !hasOlder || shown.length === 0;
    newer.disabled = !hasNewer || shown.length === 0;
  }

  function search(event) {
    event.preventDefault();
    conditions = Object.fromEntries(new FormData(form));
    for (const name of ['from', 'to']) conditions[name] &&= new Date(conditions[name]).getTime();
    load(conditions.from ? {offset: 0} : {});
  }

  const older = button('Older', () => load({before: shown[0].offset})), newer = button('Newer', () => load({offset: shown.at(-1).offset + 1}));
  const form = element('form', {className: 'search', onsubmit: search},
    ...fields.map(([name, label, properties]) => styled('label', name, label, element('input', {name, spellcheck: false, ...properties}))),
    styled('button', 'primary', 'Search'));
  const tools = styled('div', 'tools', summary, button('Newest', () => load({})), newer, older, button('Oldest', () => load({offset: 0})));
  load({});
  return card('Messages', tools, form, problem, rows);
}
