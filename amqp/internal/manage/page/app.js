import {attempt, forgetLogin, get, keepLogin, loggedIn} from './api.js';
import * as views from './views.js';

const find = selector => document.querySelector(selector);
const login = find('#login'), refusal = find('#login .error');
const lists = new Map(['streams', 'groups', 'queues', 'connections'].map(name => [name, views[name]]));

let user = null;
// Aborting this ends the polls and requests of the view that is showing.
let showing = new AbortController();

// The names in the address. One that was typed wrongly leads to the overview.
function place() {
  try {
    return location.hash.split('/').slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function show() {
  showing.abort();
  showing = new AbortController();
  login.hidden = user !== null;
  find('nav').hidden = find('#account').hidden = user === null;
  if (user === null) return find('main').replaceChildren();

  const [section, vhost, name] = place(), {signal} = showing;
  const view = section === 'streams' && name ? views.stream(signal, vhost, name) : (lists.get(section) ?? views.overview)(signal, user);
  find('main').replaceChildren(...view);
  find('#user').textContent = user.name;
  for (const link of find('nav').children) link.ariaCurrent = link.hash === `#/${lists.has(section) ? section : ''}` ? 'page' : null;
}

async function enter() {
  await attempt(refusal, async () => user = await get('whoami'));
  if (user === null) forgetLogin();
  else login.reset();
  show();
}

function leave(reason) {
  forgetLogin();
  user = null;
  refusal.textContent = reason;
  show();
}

login.addEventListener('submit', event => {
  event.preventDefault();
  keepLogin(login.elements.user.value, login.elements.password.value);
  enter();
});
find('#logout').addEventListener('click', () => leave(''));
addEventListener('loggedout', event => leave(event.detail));
addEventListener('hashchange', show);

if (loggedIn()) enter();
else show();
