// The bindings of a queue, a stream or an exchange. Making or removing
// one takes the right to read its source and to write to its destination.
import {rightsTo} from './access.js';
import {path, send} from './api.js';
import {area, choice, field, openDialog} from './dialog.js';
import {button, element, link, named, paragraph} from './dom.js';
import {tableLines} from './format.js';
import {parseTable} from './parse.js';
import {actions, liveTable} from './table.js';

const pageSize = 10;

const routeOf = ({vhost, source, destination_type, destination}) =>
  path('bindings', vhost, 'e', source, destination_type === 'queue' ? 'q' : 'e', destination);

// The ends are what is already known of the binding.
function bindDialog(ends) {
  openDialog({
    title: ends.source ? `Bind from ${ends.source}` : `Bind to ${ends.destination}`, action: 'Bind',
    fields: [
      ...ends.source ? [
        choice('destination_type', 'To', [['queue', 'A queue or a stream'], ['exchange', 'An exchange']]),
        field('destination', 'Its name', {required: true}),
      ] : [field('source', 'From the exchange', {required: true})],
      field('key', 'Binding key', {hint: 'A topic exchange takes * for one word, and # for any number.'}),
      area('table', 'Arguments', {hint: 'One name = value to a line, for a headers exchange.'}),
    ],
    async submit({key, table, ...typed}) {
      const binding = {...ends, ...typed};
      await send('POST', routeOf(binding), {routing_key: key, arguments: parseTable('Arguments', table)});
      return `Bound ${binding.source} to ${binding.destination}.`;
    },
  });
}

function unbindDialog(binding) {
  const {vhost, source, destination, routing_key} = binding;
  openDialog({
    title: 'Remove the binding', action: 'Unbind', destroys: true,
    preview: () => ({says: [
      paragraph('This removes the binding from ', named(source), ' to ', named(destination), ...routing_key ? [' with the key ', named(routing_key)] : [], '.'),
      paragraph('What is published in vhost ', named(vhost), ' from now on no longer goes that way.'),
    ]}),
    async submit() {
      await send('DELETE', `${routeOf(binding)}/${path(binding.properties_key)}`);
      return `Unbound ${destination} from ${source}.`;
    },
  });
}

// The default exchange's bindings are implied, and cannot be removed.
async function markRemovable(vhost, bindings, signal) {
  const rights = await rightsTo(vhost, bindings.flatMap(binding => [binding.source, binding.destination]), signal);
  bindings.forEach((binding, index) => binding.removable = binding.source !== '' && rights[2 * index].read && rights[2 * index + 1].write);
}

const sourceColumn = {title: 'Exchange', cell: b => b.source === '' ? 'The default exchange' : link(b.source, ['exchanges', b.vhost, b.source])};
const destinationColumn = {
  title: 'Destination',
  cell: b => element('span', {}, link(b.destination, [`${b.destination_type}s`, b.vhost, b.destination]), b.destination_type === 'exchange' && ' (exchange)'),
};

function bindingsTable(signal, {ends, mayBind, otherEnd, ...options}) {
  return liveTable(signal, {
    ...options, size: pageSize,
    key: b => [b.source, b.destination_type, b.destination, b.properties_key],
    annotate: (bindings, reading) => markRemovable(ends.vhost, bindings, reading),
    tools: mayBind && button('Add a binding', () => bindDialog(ends)),
    columns: [
      otherEnd,
      {title: 'Key', cell: b => element('code', {}, b.routing_key)},
      {title: 'Arguments', cell: b => element('code', {}, tableLines(b.arguments))},
      actions(b => [b.removable && button('Unbind', () => unbindDialog(b), 'danger')]),
    ],
  });
}

// The kind is "queue", for a stream too, or "exchange".
export const bindingsTo = (signal, {vhost, kind, name, mayBind}) => bindingsTable(signal, {
  title: 'Receives from', empty: 'No exchange is bound to it.', prefix: 'in.', filter: null, otherEnd: sourceColumn, mayBind,
  route: kind === 'queue' ? path('queues', vhost, name, 'bindings') : path('exchanges', vhost, name, 'bindings', 'destination'),
  ends: {vhost, destination_type: kind, destination: name},
});

export const bindingsFrom = (signal, {vhost, name, mayBind}) => bindingsTable(signal, {
  title: 'Routes to', empty: 'Nothing is bound to it.', prefix: 'out.', otherEnd: destinationColumn, mayBind,
  route: path('exchanges', vhost, name, 'bindings', 'source'),
  ends: {vhost, source: name},
});
