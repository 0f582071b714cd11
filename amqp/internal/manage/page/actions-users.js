import {user} from './access.js';
import {goTo} from './address.js';
import {path, requireAbsent, sample, send} from './api.js';
import {checkbox, choice, field, openDialog} from './dialog.js';
import {named, paragraph} from './dom.js';
import {plural} from './format.js';

const knownTags = {
  management: 'may use this page, within their permissions',
  policymaker: 'may also change policies',
  monitoring: 'may also see all connections and nodes',
  administrator: 'may also manage users and the cluster',
};

const passwordField = (label, properties) => field('password', label, {type: 'password', autocomplete: 'new-password', ...properties});
const tagFields = held => Object.entries(knownTags).map(([tag, meaning]) => checkbox(tag, `${tag}: ${meaning}`, held.includes(tag)));

// Tags that the dialog does not offer are kept.
const chosenTags = (values, held) => [...Object.keys(knownTags).filter(tag => values[tag]), ...held.filter(tag => !Object.hasOwn(knownTags, tag))];

export function createUser() {
  openDialog({
    title: 'New user', action: 'Create',
    fields: [field('name', 'Name', {required: true}), passwordField('Password', {hint: 'A user with no password can log in only by certificate.'}), ...tagFields([])],
    async submit(values) {
      const {name, password} = values;
      await requireAbsent(path('users', name), `A user named ${name}`);
      await send('PUT', path('users', name), {password, tags: chosenTags(values, [])});
      goTo('users', name);
      return `Created the user ${name}.`;
    },
  });
}

export function changeUser({name, tags}) {
  const isSelf = name === user.name;
  openDialog({
    title: `Change ${name}`, action: 'Save',
    fields: [passwordField('New password', {hint: 'Leave it blank to keep the password.'}), ...tagFields(tags)],
    watched: ['administrator'],
    preview: ({administrator}) => ({says: [
      isSelf && paragraph('If you change your password, you will have to log in again.'),
      isSelf && !administrator && paragraph('You will no longer be an administrator, and cannot undo this yourself.'),
    ]}),
    async submit(values) {
      const chosen = chosenTags(values, tags);
      await send('PUT', path('users', name), {password: values.password || undefined, tags: chosen});
      if (isSelf && !values.administrator) location.reload();
      return `Changed the user ${name}.`;
    },
  });
}

export function deleteUser({name}) {
  openDialog({
    title: 'Delete the user', action: 'Delete', destroys: true,
    async preview(_, signal) {
      const permissions = await sample(path('users', name, 'permissions'), {}, signal);
      const connections = await sample(path('connections', 'username', name), {columns: 'name'}, signal);
      return {says: [
        paragraph('This deletes the user ', named(name), `, with their permissions in ${plural(permissions.filtered_count, 'vhost')}, `,
          `and closes ${plural(connections.filtered_count, 'connection')}.`),
        name === user.name && paragraph('That is you: you will be logged out, and cannot log in again.'),
      ]};
    },
    async submit() {
      await send('DELETE', path('users', name));
      goTo('users');
      return `Deleted the user ${name}.`;
    },
  });
}

// With vhosts to choose from, the permission is a new one.
export function grant(permission, vhosts) {
  const patternField = (right, label, hint) => field(right, label, {value: permission[right], hint, dataset: {exact: true}});
  openDialog({
    title: vhosts ? `New permission for ${permission.user}` : `Permission of ${permission.user} in ${permission.vhost}`, action: 'Save',
    fields: [
      paragraph('Each is a regular expression for the names that it allows: .* allows all, and a blank one none.'),
      vhosts && choice('vhost', 'Vhost', vhosts),
      patternField('configure', 'Configure', 'Create, change and delete streams, queues and exchanges.'),
      patternField('write', 'Write', 'Publish to exchanges, and bind to a destination. Publishing by name needs amq.default.'),
      patternField('read', 'Read', 'Consume, search and purge, and bind from an exchange.'),
    ],
    async submit({vhost = permission.vhost, configure, write, read}) {
      const route = path('permissions', vhost, permission.user);
      if (vhosts) await requireAbsent(route, `A permission for ${permission.user} in ${vhost}`);
      await send('PUT', route, {configure, write, read});
      return `Saved the permission of ${permission.user} in ${vhost}.`;
    },
  });
}

export function revoke({user: name, vhost}) {
  openDialog({
    title: 'Revoke the permission', action: 'Revoke', destroys: true,
    preview: () => ({says: [paragraph('This takes from ', named(name), ' all access to the vhost ', named(vhost), '.')]}),
    async submit() {
      await send('DELETE', path('permissions', vhost, name));
      return `Revoked the permission of ${name} in ${vhost}.`;
    },
  });
}
