// Logs in, and shows the view that the address names. A view is a function that takes
// a signal, which ends its polls, and the names after the section, and returns its nodes.
import {isAdministrator, user} from './access.js';
import {currentNames} from './address.js';
import {forgetLogin, get, hasLogin, keepLogin} from './api.js';
import {closeDialogs} from './dialog.js';
import {link, present, update} from './dom.js';
import {complaint, sentence} from './format.js';
import {lateAfter, pollPause} from './live.js';
import {watchStatus} from './status.js';
import {clusterView} from './view-cluster.js';
import {connectionsView} from './view-connections.js';
import {exchangesView, exchangeView} from './view-exchanges.js';
import {groupsView, groupView} from './view-groups.js';
import {overviewView} from './view-overview.js';
import {policiesView} from './view-policies.js';
import {queuesView, queueView} from './view-queues.js';
import {streamsView, streamView} from './view-streams.js';
import {usersView, userView} from './view-users.js';

// An address with as many names as an item has shows that item, and any other the list.
const sections = [
  {name: '', label: 'Overview', list: overviewView},
  {name: 'streams', label: 'Streams', list: streamsView, item: streamView, itemNames: 2},
  {name: 'groups', label: 'Groups', list: groupsView, item: groupView, itemNames: 3},
  {name: 'queues', label: 'Queues', list: queuesView, item: queueView, itemNames: 2},
  {name: 'exchanges', label: 'Exchanges', list: exchangesView, item: exchangeView, itemNames: 2},
  {name: 'connections', label: 'Connections', list: connectionsView},
  {name: 'policies', label: 'Policies', list: policiesView},
  {name: 'users', label: 'Users', list: usersView, item: userView, itemNames: 1, allowed: isAdministrator},
  {name: 'cluster', label: 'Cluster', list: clusterView},
];

// A login waits its turn to be hashed, and then perhaps for a leader.
const loginTimeout = 5 * lateAfter;

const find = selector => document.querySelector(selector);
const login = find('#login');
const refusal = find('#login .error');
const main = find('main');
const nav = find('nav');

// The session is null while nobody is logged in. Aborting either ends its polls.
let session = null;
let showing = new AbortController();
let loginRetry;

function show() {
  showing.abort();
  showing = new AbortController();
  closeDialogs();
  login.hidden = session !== null;
  nav.hidden = session === null;
  find('#account').hidden = session === null;
  if (session === null) showLogin();
  else showView();
}

function showLogin() {
  main.replaceChildren();
  document.title = 'Log in · Runnel';
  login.elements.user.focus();
}

// One who logs in while there is no leader sees the cluster, and their address once there is.
function showView() {
  const [name, ...names] = currentNames();
  const offered = sections.filter(section => user.tags === null ? section.name === 'cluster' : section.allowed?.() ?? true);
  const section = offered.find(each => each.name === name) ?? offered[0];
  update(nav, offered.map(each => Object.assign(link(each.label, [each.name]), {ariaCurrent: each === section ? 'page' : null})));
  find('#user').textContent = user.name;
  const view = names.length === section.itemNames ? section.item : section.list;
  main.replaceChildren(...present(view(showing.signal, ...names)));
  if (!nav.contains(document.activeElement)) main.focus({preventScroll: true});
}

async function identify() {
  const {name, tags} = await get('whoami', {}, AbortSignal.timeout(loginTimeout));
  Object.assign(user, {name, tags});
}

async function identifyLate() {
  if (user.tags !== null) return;
  try {
    await identify();
  } catch {
    return; // the next look at the cluster tries again
  }
  show();
}

// The route "cluster" checks a login with or without a leader, which "whoami" would wait for.
async function enter(typedName = '') {
  clearTimeout(loginRetry);
  Object.assign(user, {name: typedName, tags: null});
  try {
    const {leader} = await get('cluster', {}, AbortSignal.timeout(loginTimeout));
    if (leader !== null) await identify();
  } catch (error) {
    refuse(error, typedName);
    return;
  }
  session?.abort();
  session = new AbortController();
  login.reset();
  refusal.textContent = '';
  watchStatus(session.signal, identifyLate);
  show();
}

// An outage says nothing of the login, so that is kept and tried again.
function refuse(error, typedName) {
  refusal.textContent = complaint(error);
  if (error.outage) loginRetry = setTimeout(enter, pollPause, typedName);
  else forgetLogin();
  if (login.hidden) show();
}

// The next user starts at the overview. One who has yet to log in keeps the link that they followed.
function leave(reason) {
  if (session === null) return;
  session.abort();
  session = null;
  forgetLogin();
  history.replaceState(null, '', '#/');
  refusal.textContent = reason;
  find('#outcome').textContent = '';
  show();
}

login.addEventListener('submit', event => {
  event.preventDefault();
  keepLogin(login.elements.user.value, login.elements.password.value);
  enter(login.elements.user.value);
});
find('#logout').addEventListener('click', () => leave(''));
addEventListener('loggedout', event => leave(sentence(event.detail)));
addEventListener('hashchange', () => {
  show();
  scrollTo(0, 0);
});

if (hasLogin()) enter();
else show();
