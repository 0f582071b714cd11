import {isPolicyMaker} from './access.js';
import {changePolicy, createPolicy, deletePolicy} from './actions-policies.js';
import {badge, button, element, heading} from './dom.js';
import {tableLines} from './format.js';
import {listHeading} from './frame.js';
import {actions, liveTable, number, plain} from './table.js';

const columns = [
  {title: 'Policy', sort: 'name', cell: p => element('span', {}, p.name, p.strict && badge('strict'))},
  plain('Vhost', 'vhost'),
  {title: 'Pattern', cell: p => element('code', {}, p.pattern)},
  plain('Applies to', 'apply-to'),
  {title: 'Definition', cell: p => element('code', {}, tableLines(p.definition))},
  number('Priority', 'priority'),
  actions(p => isPolicyMaker() ? [button('Change', () => changePolicy(p)), button('Delete', () => deletePolicy(p), 'danger')] : []),
];

export const policiesView = signal => [
  isPolicyMaker() ? listHeading(signal, {title: 'Policies', label: 'New policy', right: null, create: createPolicy}) : heading('Policies'),
  liveTable(signal, {route: 'policies', empty: 'There are no policies. A policy sets limits for all streams or queues whose names match a pattern.', columns}),
];
