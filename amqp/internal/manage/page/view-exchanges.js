import {rightsTo} from './access.js';
import {goTo} from './address.js';
import {get, path, requireAbsent, sample, send} from './api.js';
import {bindingsFrom, bindingsTo} from './bindings.js';
import {area, checkbox, choice, field, openDialog} from './dialog.js';
import {button, card, element, facts, link, named, paragraph} from './dom.js';
import {plural, tableLines} from './format.js';
import {itemView, listHeading, notice} from './frame.js';
import {parseTable} from './parse.js';
import {defaultExchange, publishDialog} from './publish.js';
import {liveTable, plain} from './table.js';

const types = ['direct', 'fanout', 'topic', 'headers', 'x-delayed-message'];

const nameOf = exchange => exchange.name || defaultExchange;
const features = e => [e.durable ? 'durable' : 'transient', e.auto_delete && 'auto-delete', e.internal && 'internal'].filter(Boolean).join(', ');

function createExchange(vhosts) {
  openDialog({
    title: 'New exchange', action: 'Create',
    fields: [
      field('name', 'Name', {required: true}),
      choice('vhost', 'Vhost', vhosts),
      choice('type', 'Type', types),
      checkbox('durable', 'Durable: it outlasts a restart', true),
      checkbox('autoDelete', 'Delete it when its last binding goes'),
      checkbox('internal', 'Internal: only other exchanges may send to it'),
      area('table', 'Arguments', {placeholder: 'alternate-exchange = unrouted', hint: 'One name = value to a line. A delayed exchange needs x-delayed-type.'}),
    ],
    async submit({name, vhost, type, durable, autoDelete, internal, table}) {
      const route = path('exchanges', vhost, name);
      await requireAbsent(route, `An exchange named ${name}`);
      await send('PUT', route, {type, durable, auto_delete: autoDelete, internal, arguments: parseTable('Arguments', table)});
      goTo('exchanges', vhost, name);
      return `Created the exchange ${name}.`;
    },
  });
}

function deleteExchange({vhost, name}) {
  const route = path('exchanges', vhost, name);
  openDialog({
    title: 'Delete the exchange', action: 'Delete', destroys: true,
    async preview(_, signal) {
      const [from, to] = await Promise.all(['source', 'destination'].map(end => sample(`${route}/bindings/${end}`, {}, signal)));
      return {says: [
        paragraph('This deletes the exchange ', named(name), ' in vhost ', named(vhost), `, with ${plural(from.filtered_count + to.filtered_count, 'binding')}.`),
        paragraph('Whoever publishes to it afterwards gets an error. Queues and streams keep their messages.'),
      ]};
    },
    async submit() {
      await send('DELETE', route);
      goTo('exchanges');
      return `Deleted the exchange ${name}.`;
    },
  });
}

const columns = [
  {title: 'Exchange', sort: 'name', cell: e => link(nameOf(e), ['exchanges', e.vhost, nameOf(e)])},
  plain('Vhost', 'vhost'),
  plain('Type', 'type'),
  {title: 'Features', cell: features},
  plain('Policy', 'policy'),
];

export const exchangesView = signal => [
  listHeading(signal, {title: 'Exchanges', label: 'New exchange', right: 'configure', create: createExchange}),
  liveTable(signal, {route: 'exchanges', empty: 'You have no permissions in any vhost.', columns}),
];

// Names that begin with "amq." are the server's own, and cannot be deleted.
export const exchangeView = (signal, vhost, name) => itemView(signal, {
  kind: 'exchange', name, note: [`exchange in ${vhost}`], list: 'exchanges',
  async read(reading) {
    const [rights] = await rightsTo(vhost, [name], reading);
    return {rights, exchange: await get(path('exchanges', vhost, name), {}, reading)};
  },
  figures: ({exchange}) => [card('Settings', null, facts([
    ['Type', `${exchange.type}, ${features(exchange)}`],
    ['Arguments', element('code', {}, tableLines(exchange.arguments) || 'none')],
    ['Policy', exchange.policy ? link(exchange.policy, ['policies'], {filter: exchange.policy}) : 'none'],
  ]))],
  actions: ({exchange, rights}) => [
    rights.write && !exchange.internal && button('Publish', () => publishDialog(vhost, {exchange: name})),
    rights.configure && !name.startsWith('amq.') && button('Delete', () => deleteExchange(exchange), 'danger'),
  ],
  layout: ({rights}) => rights,
  sections: ({rights}, shown) => name === defaultExchange ? [notice('The default exchange takes a message to the queue or the stream that its routing key names.')] : [
    bindingsFrom(shown, {vhost, name, mayBind: rights.read}),
    bindingsTo(shown, {vhost, name, kind: 'exchange', mayBind: rights.write}),
  ],
});
