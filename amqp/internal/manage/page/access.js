// Says what the user may do, so that nothing else is offered. The server has the last word.
import {get, path} from './api.js';

// The tags are null until they are known, which takes a leader.
export const user = {name: '', tags: null};

const hasTag = (...wanted) => wanted.some(tag => user.tags?.includes(tag));

export const isAdministrator = () => hasTag('administrator');
export const isMonitor = () => hasTag('administrator', 'monitoring');
export const isPolicyMaker = () => hasTag('administrator', 'policymaker');

// Returns {configure, write, read} for each name of a queue or an exchange.
export const rightsTo = (vhost, names, signal) => get(path('rights', vhost), names.map(name => ['name', name]), signal);

// Returns the vhosts that the user sees, or those where they hold a right to some name.
export async function vhostsWith(right, signal) {
  const all = await get('rights', {}, signal);
  return all.filter(rights => right === null || rights[right]).map(rights => rights.vhost);
}
