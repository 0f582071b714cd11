// Erases messages for good, after counting them.
import {get, path, send} from './api.js';
import {openDialog} from './dialog.js';
import {element, facts, named, paragraph} from './dom.js';
import {count, plural} from './format.js';

// So many offsets fit in the body of one request.
const mostOffsets = 10_000;
// The most that one lookup returns.
const lookupLimit = 1000;

// Returns the fields of an erasure that reaches what a search finds now, and nothing that
// arrives later, or null if it finds nothing. An erasure takes no lower bound, so for a
// search that has one the offsets are listed.
async function select(stream, conditions, signal) {
  const find = parameters => get(path('streams', stream.vhost, stream.name, 'messages'), {...conditions, truncate: 1, ...parameters}, signal);
  const {offset, from, id, key, tags, sql} = conditions;
  if (offset === undefined && from === undefined) {
    const {messages} = await find({last: 1});
    return messages.length === 0 ? null : {id, key, tags, sql, before: BigInt(messages[0].offset) + 1n};
  }
  const offsets = [];
  for (let next = offset ?? 0; next !== null;) {
    if (offsets.length >= mostOffsets) {
      throw new Error(`A search from an offset or a time can erase ${count(mostOffsets)} messages at once, and this one finds more. Narrow it.`);
    }
    const page = await find({offset: next, limit: lookupLimit});
    offsets.push(...page.messages.map(message => message.offset));
    next = page.next;
  }
  return offsets.length === 0 ? null : {offsets};
}

// The search is pairs of a field's label and its value, and is empty if there was none.
function confirmErasure(stream, {title, search = [], choose}) {
  const route = path('erase', stream.vhost);
  openDialog({
    title, action: 'Erase', destroys: true,
    async preview(_, signal) {
      const chosen = await choose(signal);
      const found = chosen && await send('POST', route, {stream: stream.name, ...chosen, dry_run: true}, signal);
      if (!found?.erased) return {nothing: true, says: [paragraph('There is nothing left to erase.')]};
      return {chosen, says: [
        paragraph(`This erases ${plural(found.erased, 'message')} in vhost `, named(stream.vhost), ' for good:'),
        element('ul', {}, ...Object.entries(found.streams).map(([name, number]) => element('li', {}, `${count(number)} from `, named(name)))),
        search.length > 0 && paragraph('They are what this search finds, on all of its pages:'),
        search.length > 0 && facts(search.map(([label, value]) => [label, element('code', {}, value)])),
        paragraph('Copies in queues, in other streams and in finished backups are not reached.'),
      ]};
    },
    async submit(_, {chosen}) {
      const {erased} = await send('POST', route, {stream: stream.name, ...chosen});
      return `Erased ${plural(erased, 'message')}.`;
    },
  });
}

export const eraseFound = (stream, conditions, search) =>
  confirmErasure(stream, {title: 'Erase what was found', search, choose: signal => select(stream, conditions, signal)});

export const eraseMessage = (stream, offset) =>
  confirmErasure(stream, {title: `Erase the message at offset ${count(offset)}`, choose: () => ({offsets: [offset]})});
