import {isAdministrator, user} from './access.js';
import {path, send} from './api.js';
import {openDialog} from './dialog.js';
import {button, heading, named, paragraph} from './dom.js';
import {age, bytes, plural, text} from './format.js';
import {actions, liveTable, number, plain, withState} from './table.js';

const clientOf = c => text(c.user_provided_name ?? c.client_properties.product ?? '');

function closeConnection(connection) {
  const client = clientOf(connection);
  openDialog({
    title: 'Close the connection', action: 'Close', destroys: true,
    preview: () => ({says: [
      paragraph('This closes the connection ', named(connection.name), ...client ? [' of the client ', named(client)] : [],
        ', which ', named(connection.user), ` opened, with ${plural(connection.channels, 'channel')}.`),
      paragraph('Its exclusive queues are deleted, and what it has not acked is delivered again. The client may connect again by itself.'),
    ]}),
    async submit() {
      await send('DELETE', path('connections', connection.name));
      return `Closed the connection ${connection.name}.`;
    },
  });
}

const columns = [
  {title: 'Connection', sort: 'name', cell: c => withState(c.name, c.state)},
  {title: 'Client', cell: clientOf},
  plain('User', 'user'),
  plain('Vhost', 'vhost'),
  {title: 'Protocol', sort: 'protocol', cell: c => c.ssl ? `${c.protocol}, TLS` : c.protocol},
  number('Channels', 'channels'),
  number('Received', 'recv_oct', bytes),
  number('Sent', 'send_oct', bytes),
  {...number('Age', 'connected_at', age), inverse: true},
  actions(c => [(isAdministrator() || c.user === user.name) && button('Close', () => closeConnection(c), 'danger')]),
];

export const connectionsView = signal => [
  heading('Connections'),
  liveTable(signal, {route: 'connections', empty: 'No client is connected.', columns, filter: {parameter: 'search', label: 'Filter by client, user or address'}}),
];
