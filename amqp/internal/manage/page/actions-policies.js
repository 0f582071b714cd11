import {get, path, requireAbsent, sample, send} from './api.js';
import {area, choice, field, openDialog} from './dialog.js';
import {named, paragraph} from './dom.js';
import {count, plural, tableLines} from './format.js';
import {parseTable} from './parse.js';

// For each value of apply-to: its label, and the list in which to look for what it reaches.
const targets = {
  streams: {label: 'Streams', list: 'queues', type: 'stream', noun: 'stream'},
  classic_queues: {label: 'Classic queues', list: 'queues', type: 'classic', noun: 'classic queue'},
  quorum_queues: {label: 'Quorum queues', list: 'queues', type: 'quorum', noun: 'quorum queue'},
  queues: {label: 'Queues and streams', list: 'queues', type: '', noun: 'queue or stream name'},
  exchanges: {label: 'Exchanges', list: 'exchanges', type: '', noun: 'exchange'},
  all: {label: 'Everything', list: 'queues', type: '', noun: 'queue or stream name'},
};

const definitionHint = 'One name = value to a line. Streams take max-age, max-length-bytes and dedupe-window, and max-length if it applies to them alone. ' +
  'Queues take message-ttl, max-length, dead-letter-exchange and their other arguments without x-.';

// A list's filter ignores letter case unless it is told not to, and a policy does not.
async function describeReach(vhost, pattern, applyTo, signal) {
  const {list, type, noun} = targets[applyTo];
  const {items, filtered_count: matches} = await sample(path(list, vhost), {name: `(?-i)${pattern}`, use_regex: true, type, columns: 'name'}, signal);
  const names = items.flatMap((item, index) => [index === 0 ? ': ' : ', ', named(item.name)]);
  return paragraph(`The pattern matches ${plural(matches, noun)}`, ...names, matches > items.length ? ` and ${count(matches - items.length)} more.` : '.');
}

// The policy has what is already known. With vhosts, it is a new one.
function policyDialog({title, policy, vhosts, lead}) {
  // A blank pattern matches every name, so it is taken only from a policy that already has one.
  const needsPattern = Boolean(vhosts) || policy.pattern !== '';
  openDialog({
    title, action: vhosts ? 'Create' : 'Save',
    fields: [
      lead && paragraph(lead),
      vhosts && field('name', 'Name', {required: true, value: policy.name}),
      vhosts && choice('vhost', 'Vhost', vhosts),
      field('pattern', 'Pattern', {required: needsPattern, value: policy.pattern, placeholder: '^room\\.', dataset: {exact: true}}),
      choice('applyTo', 'Applies to', Object.entries(targets).map(([value, {label}]) => [value, label]), policy['apply-to']),
      area('definition', 'Definition', {required: true, value: tableLines(policy.definition), hint: definitionHint}),
      field('priority', 'Priority', {value: policy.priority, hint: 'Of the policies that match a name, only the highest applies.'}),
    ],
    watched: ['vhost', 'pattern', 'applyTo'],
    async preview({vhost = policy.vhost, pattern, applyTo}, signal) {
      if (needsPattern && pattern === '') return {says: []};
      return {says: [
        await describeReach(vhost, pattern, applyTo, signal),
        applyTo !== 'exchanges' && paragraph('Where the policy applies, messages beyond its limits are removed at once.'),
      ]};
    },
    async submit({name = policy.name, vhost = policy.vhost, pattern, applyTo, definition, priority}) {
      const route = path('policies', vhost, name);
      if (vhosts) await requireAbsent(route, `A policy named ${name}`);
      await send('PUT', route, {pattern, 'apply-to': applyTo, priority: priority || 0, definition: parseTable('Definition', definition)});
      return `Saved the policy ${name}.`;
    },
  });
}

export const createPolicy = vhosts =>
  policyDialog({title: 'New policy', vhosts, policy: {name: '', pattern: '', 'apply-to': 'streams', definition: {}, priority: 0}});

export const changePolicy = policy => policyDialog({title: `Change the policy ${policy.name}`, policy});

// A queue's arguments are fixed, so it is changed by a policy that matches it alone. That
// starts as a copy of the one that holds now, which it outranks and so replaces.
export async function changeQueue({vhost, name, type, policy: holding, effective_policy_definition: definition}) {
  const title = `Change ${name}`;
  const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
  let current = null;
  try {
    if (holding !== null) current = await get(path('policies', vhost, holding));
  } catch (error) {
    openDialog({title, action: 'Save', preview: () => Promise.reject(error)});
    return;
  }
  if (current?.pattern === pattern) {
    policyDialog({title, policy: current, lead: `This queue has a policy of its own, ${current.name}.`});
    return;
  }
  policyDialog({
    title, vhosts: [vhost], lead: 'A queue’s arguments are fixed when it is made, so this gives it a policy of its own.',
    policy: {name, pattern, 'apply-to': `${type}_queues`, definition, priority: current ? Number(current.priority) + 1 : 0},
  });
}

export function deletePolicy({vhost, name, pattern, 'apply-to': applyTo}) {
  openDialog({
    title: 'Delete the policy', action: 'Delete', destroys: true,
    preview: async (_, signal) => ({says: [
      paragraph('This deletes the policy ', named(name), ' in vhost ', named(vhost), '.'),
      await describeReach(vhost, pattern, applyTo, signal),
      paragraph('Where it applied, the next policy or the arguments hold again. If those keep less, messages are removed at once.'),
    ]}),
    async submit() {
      await send('DELETE', path('policies', vhost, name));
      return `Deleted the policy ${name}.`;
    },
  });
}
