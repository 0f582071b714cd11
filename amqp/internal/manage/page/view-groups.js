import {rightsTo} from './access.js';
import {deadStreamOf, deleteGroup, groupRoute, moveGroup, redriveGroup} from './actions-groups.js';
import {get} from './api.js';
import {button, card, element, facts, heading, link, styled, tile} from './dom.js';
import {count, text, wait} from './format.js';
import {itemView, notice, tiles} from './frame.js';
import {messageBrowser} from './messages.js';
import {fixedTable, liveTable, number, plain} from './table.js';

const deadLink = g => g.dead > 0 ? link(count(g.dead), ['streams', g.vhost, deadStreamOf(g)]) : '0';

export const groupKey = g => [g.vhost, g.stream, g.name];

export const groupColumns = [
  {title: 'Group', sort: 'name', cell: g => link(g.name, ['groups', ...groupKey(g)])},
  {title: 'Filters', cell: g => element('code', {}, Object.values(g.filters).map(text).join(' · '))},
  number('Lag', 'unread'),
  number('Oldest', 'lag_seconds', wait),
  number('Members', 'members'),
  number('Position', 'position'),
  number('Unacked', 'unacked'),
  number('Retrying', 'waiting'),
  {title: 'Dead', sort: 'dead', numeric: true, cell: deadLink},
  number('Trimmed', 'trimmed'),
];

const streamColumn = {title: 'Stream', sort: 'stream', cell: g => link(g.stream, ['streams', g.vhost, g.stream])};

export const groupsView = signal => [
  heading('Groups'),
  liveTable(signal, {
    route: 'groups', empty: 'There are no groups yet.', order: '-unread', key: groupKey,
    filter: {parameter: 'search', label: 'Filter by group or stream'},
    columns: groupColumns.toSpliced(1, 0, streamColumn, plain('Vhost', 'vhost')),
  }),
];

const memberColumns = [
  {title: 'Consumer tag', cell: m => m.consumer_tag},
  {title: 'Connection', cell: m => m.connection === null ? 'another user’s' : link(m.connection, ['connections'], {filter: m.connection})},
  number('Unacked', 'unacked'),
  number('Oldest unacked', 'oldest_unacked_seconds', wait),
];

function figures({group}) {
  const settings = Object.entries(group.arguments).map(([name, value]) => [name, element('code', {}, text(value))]);
  return [
    tiles(
      tile('Lag', count(group.unread), group.lag_seconds > 0 ? `the oldest has waited ${wait(group.lag_seconds)}` : ''),
      tile('Position', count(group.position), group.trimmed > 0 ? `${count(group.trimmed)} lost to retention` : ''),
      tile('Unacked', count(group.unacked)),
      tile('Retrying', count(group.waiting)),
      tile('Dead letters', deadLink(group))),
    card('Members', null, group.members === 0
      ? styled('p', 'empty', 'No member is connected.')
      : fixedTable(memberColumns, group.member_details, m => [m.connection, m.consumer_tag])),
    settings.length > 0 && card('Settings', null, facts(settings)),
  ];
}

// Whoever may read the stream may see, move and delete its groups.
export function groupView(signal, vhost, stream, name) {
  const deadStream = deadStreamOf({stream, name});
  return itemView(signal, {
    kind: 'group', name, note: ['group of ', link(stream, ['streams', vhost, stream]), ` in ${vhost}`], list: 'groups', figures,
    async read(reading) {
      const [deadRights] = await rightsTo(vhost, [deadStream], reading);
      return {deadRights, group: await get(groupRoute({vhost, stream, name}), {}, reading)};
    },
    actions: ({group, deadRights}) => [
      group.dead > 0 && deadRights.read && button('Redrive', () => redriveGroup(group)),
      button('Move', () => moveGroup(group)),
      button('Delete', () => deleteGroup(group), 'danger'),
    ],
    layout: ({group, deadRights}) => [group.dead > 0, deadRights],
    sections({group, deadRights}, shown) {
      if (group.dead === 0) return [];
      if (!deadRights.read) return [notice('You have no permission to read this group’s dead letters.')];
      return [messageBrowser(shown, {vhost, name: deadStream, mayErase: deadRights.configure}, 'Dead letters')];
    },
  });
}
