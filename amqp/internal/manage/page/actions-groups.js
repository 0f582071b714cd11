import {goTo} from './address.js';
import {get, path, requireAbsent, send} from './api.js';
import {checkbox, field, openDialog} from './dialog.js';
import {named, paragraph} from './dom.js';
import {count, plural} from './format.js';
import {parseCount} from './parse.js';

export const groupRoute = ({vhost, stream, name}) => path('streams', vhost, stream, 'groups', name);
export const deadStreamOf = ({stream, name}) => `${stream}.dead.${name}`;

const positionField = (label, value = '') => field('position', label, {
  value, required: true, hint: 'first, last or next; an offset; a time such as 2025-01-31T08:00:00Z; or how long ago, such as 2h.',
});

// The page shows offsets with commas, so one may come back with them.
const parsePosition = typed => /^[\d,]+$/.test(typed) ? parseCount('Position', typed) : typed;

const theGroup = group => ['the group ', named(group.name), ' of ', named(group.stream), ' in vhost ', named(group.vhost)];

export function createGroup({vhost, name: stream}) {
  openDialog({
    title: `New group of ${stream}`, action: 'Create',
    fields: [field('name', 'Name', {required: true}), positionField('Start at', 'next')],
    async submit({name, position}) {
      const route = groupRoute({vhost, stream, name});
      await requireAbsent(route, `A group named ${name}`);
      await send('PUT', route, {offset: parsePosition(position)});
      return `Created the group ${name}.`;
    },
  });
}

export function moveGroup(group) {
  openDialog({
    title: 'Move the group', action: 'Move', destroys: true,
    fields: [positionField('Move to'), checkbox('force', 'Move it even while members are connected')],
    watched: ['force'],
    async preview({force}, signal) {
      const {position, unread, waiting, members} = await get(groupRoute(group), {}, signal);
      return {nothing: members > 0 && !force, says: [
        paragraph('This moves ', ...theGroup(group), ` from offset ${count(position)}, where it has ${plural(unread, 'unread message')}.`),
        paragraph('It never gets the messages that it skips, and gets again those that it goes back over.'),
        waiting > 0 && paragraph(`It forgets the retries of ${plural(waiting, 'message')}.`),
        members > 0 && paragraph(`It has ${plural(members, 'member')} connected.`),
      ]};
    },
    async submit({position, force}) {
      await send('PUT', groupRoute(group), {offset: parsePosition(position), force});
      return `Moved the group ${group.name}.`;
    },
  });
}

export function deleteGroup(group) {
  openDialog({
    title: 'Delete the group', action: 'Delete', destroys: true,
    async preview(_, signal) {
      const {position, unread, waiting, members, dead} = await get(groupRoute(group), {}, signal);
      if (members > 0) {
        return {nothing: true, says: [paragraph('You cannot delete ', ...theGroup(group), ` while it has ${plural(members, 'member')} connected.`)]};
      }
      return {says: [
        paragraph('This deletes ', ...theGroup(group), `, and forgets its place at offset ${count(position)}, with ${plural(unread, 'unread message')}.`),
        waiting > 0 && paragraph(`It forgets the retries of ${plural(waiting, 'message')}.`),
        dead > 0 && paragraph(named(deadStreamOf(group)), ` stays, with ${plural(dead, 'dead letter')}.`),
      ]};
    },
    async submit() {
      await send('DELETE', groupRoute(group));
      goTo('streams', group.vhost, group.stream);
      return `Deleted the group ${group.name}.`;
    },
  });
}

export function redriveGroup(group) {
  const route = `${groupRoute(group)}/redrive`;
  openDialog({
    title: 'Redrive dead letters', action: 'Redrive',
    fields: [
      field('sql', 'Only those that match this SQL', {placeholder: "[x-dead-reason] = 'retries'"}),
      field('limit', 'At most', {inputMode: 'numeric', placeholder: 'all'}),
    ],
    watched: ['sql', 'limit'],
    async preview({sql, limit}, signal) {
      const chosen = {sql: sql || undefined, limit: limit ? parseCount('At most', limit) : undefined};
      const {redriven} = await send('POST', route, {...chosen, dry_run: true}, signal);
      return {redriven, nothing: redriven === 0, says: [
        paragraph(`This takes ${plural(redriven, 'dead letter')} out of `, named(deadStreamOf(group)), ' and back to ', ...theGroup(group), '.'),
      ]};
    },
    // The limit keeps out letters that have died since they were counted.
    async submit({sql}, counted) {
      const {redriven} = await send('POST', route, {sql: sql || undefined, limit: counted.redriven});
      return `Redrove ${plural(redriven, 'dead letter')}.`;
    },
  });
}
