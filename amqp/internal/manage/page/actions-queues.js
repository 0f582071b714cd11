import {goTo} from './address.js';
import {get, path, requireAbsent, send} from './api.js';
import {area, checkbox, choice, field, openDialog} from './dialog.js';
import {named, paragraph} from './dom.js';
import {bytes, plural} from './format.js';
import {parseTable} from './parse.js';

export function createQueue(vhosts) {
  openDialog({
    title: 'New queue', action: 'Create',
    fields: [
      field('name', 'Name', {required: true}),
      choice('vhost', 'Vhost', vhosts),
      choice('type', 'Type', ['classic', 'quorum']),
      checkbox('durable', 'Durable: it outlasts a restart', true),
      checkbox('autoDelete', 'Delete it when its last consumer leaves'),
      area('table', 'Arguments', {placeholder: 'x-message-ttl = 60000\nx-dead-letter-exchange = failed', hint: 'One name = value to a line.'}),
    ],
    async submit({name, vhost, type, durable, autoDelete, table}) {
      const route = path('queues', vhost, name);
      await requireAbsent(route, `A stream or a queue named ${name}`);
      await send('PUT', route, {type, durable, auto_delete: autoDelete, arguments: parseTable('Arguments', table)});
      goTo('queues', vhost, name);
      return `Created the queue ${name}.`;
    },
  });
}

const theQueue = ({vhost, name}) => ['the queue ', named(name), ' in vhost ', named(vhost)];

export function purgeQueue({vhost, name}) {
  const route = path('queues', vhost, name);
  openDialog({
    title: 'Purge the queue', action: 'Purge', destroys: true,
    async preview(_, signal) {
      const queue = await get(route, {}, signal);
      return {says: [
        paragraph(`This removes ${plural(queue.messages_ready, 'ready message')} (${bytes(queue.message_bytes_ready)}) from `, ...theQueue(queue), ' for good.'),
        queue.messages_unacknowledged > 0 && paragraph(`It leaves ${plural(queue.messages_unacknowledged, 'unacked message')} with the consumers.`),
      ]};
    },
    async submit() {
      await send('DELETE', `${route}/contents`);
      return `Purged the queue ${name}.`;
    },
  });
}

export function deleteQueue({vhost, name}) {
  const route = path('queues', vhost, name);
  openDialog({
    title: 'Delete the queue', action: 'Delete', destroys: true,
    async preview(_, signal) {
      const queue = await get(route, {}, signal);
      const held = queue.state === 'damaged' ? 'all its messages' : `${plural(queue.messages, 'message')} (${bytes(queue.message_bytes)})`;
      return {says: [
        paragraph('This deletes ', ...theQueue(queue), ` for good, with ${held} and its bindings.`),
        queue.consumers > 0 && paragraph(`It cancels ${plural(queue.consumers, 'consumer')}.`),
      ]};
    },
    async submit() {
      await send('DELETE', route);
      goTo('queues');
      return `Deleted the queue ${name}.`;
    },
  });
}
