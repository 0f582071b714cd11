import {rightsTo} from './access.js';
import {createGroup} from './actions-groups.js';
import {changeStream, createStream, deleteStream} from './actions-streams.js';
import {addressOf} from './address.js';
import {get, path} from './api.js';
import {bindingsTo} from './bindings.js';
import {badge, button, element, link, styled, tile} from './dom.js';
import {age, bytes, count, interval, retention} from './format.js';
import {itemView, listHeading, notice, tiles} from './frame.js';
import {messageBrowser} from './messages.js';
import {defaultExchange, publishDialog} from './publish.js';
import {liveTable, number, plain, withState} from './table.js';
import {groupColumns, groupKey} from './view-groups.js';

export const streamColumns = [
  {title: 'Stream', sort: 'name', cell: s => withState(link(s.name, ['streams', s.vhost, s.name]), s.state)},
  plain('Vhost', 'vhost'),
  {title: 'Retention', cell: s => element('span', {}, retention(s.retention), s.policy !== null && badge(s.policy))},
  number('Messages', 'messages'),
  number('Size', 'bytes', bytes),
  {title: 'Oldest', numeric: true, cell: s => age(s.first_timestamp)},
  number('Consumers', 'consumers'),
];

export const streamsView = signal => [
  listHeading(signal, {title: 'Streams', label: 'New stream', right: 'configure', create: createStream}),
  liveTable(signal, {route: 'streams', empty: 'There are no streams yet.', columns: streamColumns}),
];

// Anyone may ask for the stream as a queue. Its details take the right to read, and data that is whole.
async function readStream(vhost, name, signal) {
  const [rights, throughDefault] = await rightsTo(vhost, [name, defaultExchange], signal);
  const queue = await get(path('queues', vhost, name), {columns: 'type,state,messages,message_bytes,consumers,message_stats'}, signal);
  const isStream = queue.type === 'stream';
  if (!isStream && !signal.aborted) location.replace(addressOf(['queues', vhost, name]));
  const details = isStream && rights.read && queue.state === 'running' ? await get(path('streams', vhost, name), {}, signal) : null;
  return {queue, details, rights, mayPublish: throughDefault.write};
}

function figures({queue, details}) {
  if (queue.state === 'damaged') return [styled('p', 'card alarm', 'This stream’s data is damaged, so it cannot be read. The server’s log says more.')];
  const rules = details && [details.policy !== null && `policy ${details.policy}`, details.dedupe_window_ms > 0 && `drops duplicates within ${interval(details.dedupe_window_ms)}`];
  return [
    tiles(
      tile('Messages', count(queue.messages), details ? `next offset ${count(details.next_offset)}` : ''),
      tile('Size', bytes(queue.message_bytes)),
      details && tile('Oldest', age(details.first_timestamp), details.messages > 0 ? `offset ${count(details.first_offset)}` : ''),
      details && tile('Retention', retention(details.retention), rules.filter(Boolean).join(' · ')),
      tile('Consumers', count(queue.consumers))),
    details?.state === 'damaged' && styled('p', 'card alarm', 'Some of this stream’s data is damaged. The server’s log says more.'),
    details === null && notice('You have no permission to read this stream’s messages and groups.'),
  ];
}

export function streamView(signal, vhost, name) {
  const stream = {vhost, name};
  return itemView(signal, {
    kind: 'stream', name, note: [`stream in ${vhost}`], list: 'streams', figures,
    read: reading => readStream(vhost, name, reading),
    counters: ({queue}) => queue.message_stats,
    actions: ({details, rights, mayPublish}) => [
      mayPublish && button('Publish', () => publishDialog(vhost, {queue: name})),
      rights.configure && button('Change', () => changeStream(stream, details)),
      rights.configure && button('Delete', () => deleteStream(stream, details !== null), 'danger'),
    ],
    layout: ({details, rights}) => [details !== null, rights],
    sections: ({details, rights}, shown) => [
      details && liveTable(shown, {
        title: 'Groups', route: path('streams', vhost, name, 'groups'), empty: 'No group reads this stream.', prefix: 'groups.', size: 10,
        columns: groupColumns, key: groupKey, tools: button('New group', () => createGroup(stream)),
      }),
      details && messageBrowser(shown, {...stream, mayErase: rights.configure}),
      bindingsTo(shown, {...stream, kind: 'queue', mayBind: rights.write}),
    ],
  });
}
