import {goTo} from './address.js';
import {get, path, requireAbsent, sample, send} from './api.js';
import {checkbox, choice, field, openDialog} from './dialog.js';
import {named, paragraph} from './dom.js';
import {bytes, listed, plural, retention, text} from './format.js';
import {parseCount, parseSize} from './parse.js';

// The server reads intervals itself.
const asTyped = (_, typed) => typed;

// Each has the name of a stream's own setting, and that of the argument which declares it.
const limits = [
  {setting: 'max-age', argument: 'x-max-age', label: 'Maximum age', example: '7D, 12h or 30m', parse: asTyped},
  {setting: 'max-length-bytes', argument: 'x-max-length-bytes', label: 'Maximum size', example: '2 GiB', parse: parseSize},
  {setting: 'max-length', argument: 'x-max-length', label: 'Maximum messages', example: '1,000,000', parse: parseCount},
  {setting: 'dedupe-window', argument: 'x-stream-dedupe-window', label: 'Drop a repeated message id within', example: '10m', parse: asTyped},
];

const limitField = (limit, value = '') => field(limit.setting, limit.label, {placeholder: `such as ${limit.example}`, value});

export function createStream(vhosts) {
  openDialog({
    title: 'New stream', action: 'Create',
    fields: [
      field('name', 'Name', {required: true}),
      choice('vhost', 'Vhost', vhosts),
      ...limits.map(limit => limitField(limit)),
      checkbox('untilSettled', 'Remove messages once every group has settled them'),
    ],
    async submit({name, vhost, untilSettled, ...typed}) {
      const declared = {'x-queue-type': 'stream'};
      for (const {setting, argument, label, parse} of limits) {
        if (typed[setting] !== '') declared[argument] = parse(label, typed[setting]);
      }
      if (untilSettled) declared['x-stream-keep'] = 'until-settled';
      await requireAbsent(path('queues', vhost, name), `A stream or a queue named ${name}`);
      await send('PUT', path('queues', vhost, name), {durable: true, arguments: declared});
      goTo('streams', vhost, name);
      return `Created the stream ${name}.`;
    },
  });
}

function parseSetting({label, parse}, typed) {
  if (typed === '') return null;
  return typed.toLowerCase() === 'none' ? 'none' : parse(label, typed);
}

// The details are null for a user who may not read the stream. Only what was changed is sent.
export function changeStream({vhost, name}, details) {
  const before = limit => text(details?.settings[limit.setting] ?? '');
  openDialog({
    title: `Change ${name}`, action: 'Save',
    fields: limits.map(limit => limitField(limit, before(limit))),
    preview: () => ({says: [
      paragraph('A blank field leaves the limit to the stream’s policy or its arguments, and “none” lifts it.'),
      details && paragraph(`It now holds ${plural(details.messages, 'message')} (${bytes(details.bytes)}), and its retention is: ${retention(details.retention)}.`),
      paragraph('Messages of ', named(name), ' that are beyond a new limit are removed at once, for good.'),
    ]}),
    async submit(typed) {
      const changed = limits.filter(limit => typed[limit.setting] !== before(limit));
      if (changed.length === 0) return 'Nothing was changed.';
      await send('PATCH', path('streams', vhost, name), Object.fromEntries(changed.map(limit => [limit.setting, parseSetting(limit, typed[limit.setting])])));
      return `Changed the stream ${name}.`;
    },
  });
}

export function deleteStream({vhost, name}, readable) {
  const route = path('queues', vhost, name);
  openDialog({
    title: 'Delete the stream', action: 'Delete', destroys: true,
    async preview(_, signal) {
      const stream = await get(route, {columns: 'state,messages,message_bytes,consumers'}, signal);
      const groups = readable ? await sample(path('streams', vhost, name, 'groups'), {columns: 'name'}, signal) : null;
      const lost = [
        stream.state === 'damaged' ? 'all its messages' : `${plural(stream.messages, 'message')} (${bytes(stream.message_bytes)})`,
        groups ? plural(groups.filtered_count, 'group') : 'its groups',
        'its cursors', 'its bindings',
      ];
      return {says: [
        paragraph('This deletes the stream ', named(name), ' in vhost ', named(vhost), ` for good, with ${listed(lost)}.`),
        stream.consumers > 0 && paragraph(`It cancels ${plural(stream.consumers, 'consumer')}.`),
        groups?.filtered_count > 0 && paragraph('The streams that hold its groups’ dead letters stay.'),
      ]};
    },
    async submit() {
      await send('DELETE', route);
      goTo('streams');
      return `Deleted the stream ${name}.`;
    },
  });
}
