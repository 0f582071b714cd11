import {get, path, poll} from './api.js';
import {messageBrowser} from './browser.js';
import {rateChart} from './chart.js';
import {element, problemLine, styled, tile, update} from './dom.js';
import {age, bytes, count, retention, text} from './format.js';
import {liveTable} from './table.js';

const plain = (title, field) => ({title, sort: field, cell: item => text(item[field] ?? '')});
const number = (title, field, format = count) => ({title, sort: field, numeric: true, cell: item => format(item[field])});
const streamLink = (vhost, name) => element('a', {href: `#/streams/${path(vhost, name)}`}, name);
const flagged = (node, state) => element('span', {}, node, state === 'running' ? null : styled('span', 'badge warning', state));

const streamColumns = [
  {title: 'Stream', sort: 'name', cell: s => flagged(streamLink(s.vhost, s.name), s.state)},
  plain('Vhost', 'vhost'),
  number('Messages', 'messages'),
  number('Size', 'bytes', bytes),
  {title: 'Oldest', numeric: true, cell: s => age(s.first_timestamp)},
  {title: 'Retention', cell: s => element('span', {}, retention(s.retention), s.policy === null ? null : styled('span', 'badge', s.policy))},
  number('Consumers', 'consumers'),
];

const groupColumns = [
  plain('Group', 'name'),
  {title: 'Filters', cell: g => element('code', {}, Object.values(g.filters).map(text).join(' · '))},
  number('Members', 'members'),
  number('Position', 'position'),
  number('Lag', 'unread'),
  number('Oldest', 'lag_seconds', seconds => age(seconds > 0 ? Date.now() - 1000 * seconds : null)),
  number('Unacked', 'unacked'),
  number('Retrying', 'waiting'),
  number('Dead', 'dead'),
  number('Trimmed', 'trimmed'),
];

// Tiles and a chart, fed by one poll. Read returns the tiles and the counters.
function dashboard(signal, read) {
  const tiles = styled('div', 'tiles'), chart = rateChart(), problem = problemLine();
  poll(signal, problem, async () => {
    const [figures, counters] = await read();
    update(tiles, figures);
    chart.add(counters);
  });
  return [problem, tiles, chart.node];
}

export function overview(signal, user) {
  const monitors = user.tags.includes('administrator') || user.tags.includes('monitoring');
  return [
    ...dashboard(signal, async () => {
      const [{object_totals: objects, queue_totals: held, message_stats}, nodes] =
        await Promise.all([get('overview', {}, signal), monitors ? get('nodes', {}, signal) : []]);
      return [[
        tile('Streams', count(objects.streams), `and ${count(objects.queues - objects.streams)} queues`),
        tile('Messages', count(held.messages), bytes(held.message_bytes)),
        tile('Connections', count(objects.connections), `${count(objects.consumers)} consumers`),
        ...nodes.flatMap(node => [
          tile('Disk', bytes(node.disk_used), node.disk_free_alarm ? 'low: publishers are blocked' : `${bytes(node.disk_free)} free`),
          tile('Memory', bytes(node.mem_used), `up ${age(Date.now() - node.uptime)}`),
        ]),
      ], message_stats];
    }),
    liveTable(signal, {title: 'Largest streams', route: 'streams', columns: streamColumns, size: 10, sort: 'bytes', reverse: true}),
  ];
}

export const streams = signal => [liveTable(signal, {title: 'Streams', route: 'streams', columns: streamColumns})];

export function stream(signal, vhost, name) {
  const route = path('streams', vhost, name);
  return [
    element('h1', {}, name, styled('span', 'note', `stream in ${vhost}`)),
    ...dashboard(signal, async () => {
      const [s, {message_stats}] = await Promise.all([get(route, {}, signal), get(path('queues', vhost, name), {columns: 'message_stats'}, signal)]);
      return [[
        tile('Messages', count(s.messages), `next offset ${count(s.next_offset)}`),
        tile('Size', bytes(s.bytes)),
        tile('Oldest', age(s.first_timestamp), `offset ${count(s.first_offset)}`),
        tile('Retention', retention(s.retention), s.policy === null ? '' : `policy ${s.policy}`),
        tile('Consumers', count(s.consumers)),
      ], message_stats];
    }),
    liveTable(signal, {title: 'Groups', route: `${route}/groups`, columns: groupColumns, size: 10}),
    messageBrowser(signal, route),
  ];
}

export const groups = signal => [liveTable(signal, {
  title: 'Groups', route: 'groups', sort: 'unread', reverse: true,
  columns: groupColumns.toSpliced(1, 0, {title: 'Stream', sort: 'stream', cell: g => streamLink(g.vhost, g.stream)}, plain('Vhost', 'vhost')),
})];

export const queues = signal => [liveTable(signal, {
  title: 'Queues and streams', route: 'queues',
  columns: [
    {title: 'Name', sort: 'name', cell: q => flagged(q.type === 'stream' ? streamLink(q.vhost, q.name) : q.name, q.state)},
    plain('Vhost', 'vhost'), plain('Type', 'type'), plain('Policy', 'policy'),
    number('Ready', 'messages_ready'), number('Unacked', 'messages_unacknowledged'), number('Size', 'message_bytes', bytes), number('Consumers', 'consumers'),
  ],
})];

export const connections = signal => [liveTable(signal, {
  title: 'Connections', route: 'connections',
  columns: [
    {title: 'Connection', sort: 'name', cell: c => flagged(c.name, c.state)},
    {title: 'Client', cell: c => text(c.user_provided_name ?? c.client_properties.product ?? '')},
    plain('User', 'user'), plain('Vhost', 'vhost'),
    {title: 'TLS', sort: 'ssl', cell: c => c.ssl ? 'yes' : 'no'},
    number('Channels', 'channels'), number('Received', 'recv_oct', bytes), number('Sent', 'send_oct', bytes), number('Age', 'connected_at', age),
  ],
})];
