import {vhostsWith} from './access.js';
import {changeUser, createUser, deleteUser, grant, revoke} from './actions-users.js';
import {get, path} from './api.js';
import {badge, button, card, element, facts, heading, link, styled} from './dom.js';
import {itemView} from './frame.js';
import {actions, liveTable} from './table.js';

const tagsOf = ({tags}) => tags.length === 0 ? styled('span', 'note', 'none') : styled('span', 'badges', ...tags.map(tag => badge(tag)));

const columns = [
  {title: 'User', sort: 'name', cell: u => link(u.name, ['users', u.name])},
  {title: 'Tags', cell: tagsOf},
];

// Naming the columns keeps the hashes of passwords out of the browser.
const withoutHashes = {columns: 'name,tags'};

export const usersView = signal => [
  heading('Users', null, styled('div', 'tools', button('New user', createUser, 'primary'))),
  liveTable(signal, {route: 'users', parameters: withoutHashes, empty: 'There are no users.', columns}),
];

const patternColumn = (title, right) => ({title, cell: p => p[right] === '' ? styled('span', 'note', 'nothing') : element('code', {}, p[right])});

const permissionColumns = [
  {title: 'Vhost', cell: p => p.vhost},
  patternColumn('Configure', 'configure'),
  patternColumn('Write', 'write'),
  patternColumn('Read', 'read'),
  actions(p => [button('Change', () => grant(p)), button('Revoke', () => revoke(p), 'danger')]),
];

export const userView = (signal, name) => itemView(signal, {
  kind: 'user', name, note: ['user'], list: 'users',
  read: async reading => ({vhosts: await vhostsWith(null, reading), account: await get(path('users', name), withoutHashes, reading)}),
  figures: ({account}) => [card('Account', null, facts([['Tags', tagsOf(account)]]))],
  actions: ({account}) => [button('Change', () => changeUser(account)), button('Delete', () => deleteUser(account), 'danger')],
  layout: ({vhosts}) => vhosts,
  sections: ({vhosts}, shown) => [liveTable(shown, {
    title: 'Permissions', route: path('users', name, 'permissions'), columns: permissionColumns, filter: null,
    empty: 'This user has no permissions, and so cannot connect to any vhost.',
    tools: button('Add a permission', () => grant({user: name, configure: '', write: '', read: ''}, vhosts)),
  })],
});
