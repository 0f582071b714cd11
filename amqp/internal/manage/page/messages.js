// Searches a stream, and pages through what is found, newest at the top.
import {parameter, setParameters} from './address.js';
import {get, path, toJSON} from './api.js';
import {field, valuesOf} from './dialog.js';
import {button, card, element, styled, update} from './dom.js';
import {eraseFound} from './erase.js';
import {count, localTime} from './format.js';
import {live} from './live.js';
import {listedBytes, messageRow} from './message.js';

const pageSize = 20;

// Each is a parameter of the lookup and of the address.
const searchFields = {
  offset: {label: 'From offset', inputMode: 'numeric'},
  from: {label: 'From time', type: 'datetime-local', step: 1},
  to: {label: 'To time', type: 'datetime-local', step: 1},
  key: {label: 'Key', placeholder: 'order_42 or order_*'},
  id: {label: 'Message id'},
  tags: {label: 'Tags', placeholder: 'TagA || TagC'},
  sql: {label: 'SQL', placeholder: "amount > 100 AND city IN ('Oslo', 'Lima')"},
};

const isTime = name => searchFields[name].type === 'datetime-local';

// A time is in UTC in the address, so that a link means the same everywhere.
function toAddress(name, typed) {
  if (name === 'offset') return typed.replace(/[, _]/g, '');
  return isTime(name) && typed ? new Date(typed).toISOString() : typed;
}

function fromAddress(name) {
  if (!isTime(name)) return parameter(name);
  const moment = Date.parse(parameter(name));
  return Number.isNaN(moment) ? '' : localTime(moment);
}

// Returns the conditions in the address that are not blank. A key with spaces in it may be
// one key, or a whole header that was pasted, which lists several. It then finds either.
function currentConditions() {
  const conditions = Object.fromEntries(Object.keys(searchFields).map(name => [name, parameter(name)]).filter(([, value]) => value !== ''));
  const {key = '', ...others} = conditions;
  if (!key.includes(' ') || key.endsWith('*')) return conditions;
  const hasKey = each => `KEYS = '${each.replaceAll("'", "''")}'`;
  const either = `${hasKey(key)} OR ${key.split(/ +/).map(hasKey).join(' AND ')}`;
  return {...others, sql: others.sql ? `(${others.sql}) AND (${either})` : either};
}

// Returns the search in the address as pairs of a label and a value. The form may have been edited since.
const describeSearch = () => Object.entries(searchFields)
  .filter(([name]) => parameter(name) !== '')
  .map(([name, {label}]) => [label, isTime(name) ? fromAddress(name).replace('T', ' ') || parameter(name) : parameter(name)]);

// A page is read forwards from the parameter "start", or else back from "before" or from the end.
async function readPage(stream, signal) {
  const conditions = currentConditions();
  const route = path('streams', stream.vhost, stream.name, 'messages');
  const find = parameters => get(route, {...conditions, truncate: listedBytes, header_types: true, ...parameters}, signal);
  const before = parameter('before');
  const start = parameter('start');
  const hasLowerBound = 'offset' in conditions || 'from' in conditions;
  if (before !== '' || (start === '' && !hasLowerBound)) {
    const {messages} = await find({before: before === 'end' ? '' : before, last: pageSize + 1}); // one more tells whether there are older ones
    return {conditions, messages: messages.slice(-pageSize), hasOlder: messages.length > pageSize, hasNewer: before !== '' && before !== 'end'};
  }
  const fromOldest = start === '' || start === 'oldest';
  const {messages, next} = await find(fromOldest ? {limit: pageSize} : {limit: pageSize, offset: start});
  return {conditions, messages, hasOlder: !fromOldest, hasNewer: next !== null};
}

// The stream is {vhost, name, mayErase}.
export function messageBrowser(signal, stream, title = 'Messages') {
  const form = styled('form', 'search',
    ...Object.entries(searchFields).map(([name, {label, ...properties}]) =>
      Object.assign(field(name, label, {...properties, value: fromAddress(name)}), {className: name})),
    styled('button', 'primary', 'Search'));
  const list = styled('div', 'messages');
  const summary = element('span', {className: 'note', role: 'status'});
  const erasing = styled('div', 'tools');
  const typedSearch = () => Object.fromEntries(Object.entries(valuesOf(form)).map(([name, typed]) => [name, toAddress(name, typed)]));
  let shown = [];
  // The search that was last asked for is not the one that is shown while it is slow, or has failed.
  let askedSearch = typedSearch();
  let shownSearch;

  // Whichever button is pressed, the search is what the form shows.
  function go(place) {
    askedSearch = typedSearch();
    setParameters({...askedSearch, start: '', before: '', ...place}, {asStep: true});
    reload();
  }

  // A step from the page that is shown means nothing in another search, which starts afresh.
  function step(place) {
    go(toJSON(typedSearch()) === toJSON(shownSearch) ? place : {});
  }

  async function read(reading) {
    summary.textContent = 'Searching…';
    erasing.replaceChildren();
    try {
      return await readPage(stream, reading);
    } catch (error) {
      if (!reading.aborted) summary.textContent = '';
      throw error;
    }
  }

  function show({conditions, messages, hasOlder, hasNewer}) {
    const searched = Object.keys(conditions).length > 0;
    shown = messages;
    shownSearch = askedSearch;
    list.replaceChildren(...messages.toReversed().map(message => messageRow(stream, message)));
    summary.textContent = summarize(messages, searched);
    older.disabled = !hasOlder || messages.length === 0;
    newer.disabled = !hasNewer || messages.length === 0;
    const erase = () => eraseFound(stream, conditions, describeSearch());
    update(erasing, [stream.mayErase && searched && messages.length > 0 && button('Erase what was found', erase, 'danger')]);
    const wanted = [...list.children].find(row => row.dataset.offset === conditions.offset);
    if (wanted) {
      wanted.open = true;
      wanted.scrollIntoView({block: 'center'});
    }
  }

  const newer = button('Newer', () => step({start: BigInt(shown.at(-1).offset) + 1n}));
  const older = button('Older', () => step({before: shown[0].offset}));
  newer.disabled = true;
  older.disabled = true;
  form.addEventListener('submit', event => {
    event.preventDefault();
    go({});
  });
  const {problem, reload} = live(signal, {region: list, read, show, once: true});
  const paging = styled('div', 'tools', summary, button('Newest', () => go({before: 'end'})), newer, older, button('Oldest', () => go({start: 'oldest'})));
  return card(title, erasing, form, styled('div', 'paging', paging), problem, list);
}

function summarize(messages, searched) {
  if (messages.length === 0) return searched ? 'No messages match' : 'No messages';
  if (messages.length === 1) return `Offset ${count(messages[0].offset)}`;
  return `Offsets ${count(messages[0].offset)} to ${count(messages.at(-1).offset)}`;
}
