import {isPolicyMaker, rightsTo} from './access.js';
import {changeQueue} from './actions-policies.js';
import {createQueue, deleteQueue, purgeQueue} from './actions-queues.js';
import {addressOf} from './address.js';
import {get, path} from './api.js';
import {bindingsTo} from './bindings.js';
import {button, card, element, facts, link, styled, tile} from './dom.js';
import {bytes, count, tableLines} from './format.js';
import {itemView, listHeading, tiles} from './frame.js';
import {defaultExchange, publishDialog} from './publish.js';
import {liveTable, number, plain, withState} from './table.js';

const kinds = [['classic,quorum', 'All queues'], ['classic', 'Classic'], ['quorum', 'Quorum'], ['stream', 'Streams'], ['classic,quorum,stream', 'Queues and streams']];

const columns = [
  {title: 'Name', sort: 'name', cell: q => withState(link(q.name, [q.type === 'stream' ? 'streams' : 'queues', q.vhost, q.name]), q.state)},
  plain('Vhost', 'vhost'),
  plain('Type', 'type'),
  plain('Policy', 'policy'),
  number('Ready', 'messages_ready'),
  number('Unacked', 'messages_unacknowledged'),
  number('Size', 'message_bytes', bytes),
  number('Consumers', 'consumers'),
];

export const queuesView = signal => [
  listHeading(signal, {title: 'Queues', label: 'New queue', right: 'configure', create: createQueue}),
  liveTable(signal, {route: 'queues', empty: 'There are none of this type.', columns, kinds}),
];

// A binding does not say whether it leads to a queue or a stream, so its link may come here for either.
async function readQueue(vhost, name, signal) {
  const [rights, throughDefault] = await rightsTo(vhost, [name, defaultExchange], signal);
  const queue = await get(path('queues', vhost, name), {}, signal);
  if (queue.type === 'stream' && !signal.aborted) location.replace(addressOf(['streams', vhost, name]));
  return {queue, rights, mayPublish: throughDefault.write};
}

function figures({queue}) {
  const features = [queue.durable ? 'durable' : 'transient', queue.auto_delete && 'auto-delete', queue.exclusive && 'exclusive'];
  const table = fields => element('code', {}, tableLines(fields) || 'none');
  const policy = queue.policy === null ? 'none' : element('span', {},
    link(queue.policy, ['policies'], {filter: queue.policy}), element('br'), table(queue.effective_policy_definition));
  return [
    queue.state === 'damaged' ? styled('p', 'card alarm', 'This queue’s data is damaged, so it cannot be read. The server’s log says more.') : tiles(
      tile('Ready', count(queue.messages_ready)),
      tile('Unacked', count(queue.messages_unacknowledged)),
      tile('Size', bytes(queue.message_bytes)),
      tile('Consumers', count(queue.consumers))),
    card('Settings', null, facts([['Type', [queue.type, ...features].filter(Boolean).join(', ')], ['Arguments', table(queue.arguments)], ['Policy', policy]])),
  ];
}

// An exclusive queue is its connection's alone to purge, delete and bind.
export const queueView = (signal, vhost, name) => itemView(signal, {
  kind: 'queue', name, note: [`queue in ${vhost}`], list: 'queues', figures,
  read: reading => readQueue(vhost, name, reading),
  counters: ({queue}) => queue.message_stats,
  actions: ({queue, rights, mayPublish}) => [
    mayPublish && button('Publish', () => publishDialog(vhost, {queue: name})),
    isPolicyMaker() && button('Change', () => changeQueue(queue)),
    rights.read && !queue.exclusive && button('Purge', () => purgeQueue(queue), 'danger'),
    rights.configure && !queue.exclusive && button('Delete', () => deleteQueue(queue), 'danger'),
  ],
  layout: ({queue, rights}) => rights.write && !queue.exclusive,
  sections: ({queue, rights}, shown) => [bindingsTo(shown, {vhost, name, kind: 'queue', mayBind: rights.write && !queue.exclusive})],
});
