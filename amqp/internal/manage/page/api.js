// The login is kept for this tab alone, and sent by hand. The browser holds no
// cookie or password that it could attach to another site's request.
const loginKey = 'runnel.login';

export const hasLogin = () => sessionStorage.getItem(loginKey) !== null;
export const forgetLogin = () => sessionStorage.removeItem(loginKey);

export function keepLogin(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(loginKey, btoa(String.fromCharCode(...bytes)));
}

// A browser takes "." and ".." for steps in a path, so a name of nothing but dots
// gets two more. The header Runnel-Dots tells the server to take them off.
const padDots = name => /^\.+$/.test(name) ? `..${name}` : name;

export const path = (...names) => names.map(name => encodeURIComponent(padDots(name))).join('/');

// An outage is a failure that may pass by itself.
export const outage = message => Object.assign(new Error(message), {outage: true});

// An integer that a number would round is a BigInt, in both directions.
function readExactly(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
}

const writeExactly = (_, value) => typeof value === 'bigint' ? JSON.rawJSON(String(value)) : value;

export const fromJSON = text => JSON.parse(text, readExactly);
export const toJSON = value => JSON.stringify(value, writeExactly);

async function exchange(address, options) {
  let response;
  try {
    response = await fetch(address, options);
    return {status: response.status, text: await response.text()};
  } catch (error) {
    if (error.name === 'AbortError') throw error;
    const what = response ? 'The server cut its answer short.' : 'The server does not answer.';
    throw outage(options.method === 'GET' ? what : `${what} The change may or may not have been made.`);
  }
}

function explain(status, text) {
  let problem;
  try {
    problem = JSON.parse(text);
  } catch {
    problem = null;
  }
  if (typeof problem?.reason !== 'string') {
    return outage(`The server does not answer: something in front of it gave the status ${status}.`);
  }
  return Object.assign(new Error(problem.detail ?? problem.reason), {status, code: problem.error, outage: status === 503});
}

// Returns the answer's JSON, or null if it is empty. An error has the server's reason,
// status and code. A refused login also fires "loggedout" on the window.
async function request(method, route, {body, signal}) {
  const login = sessionStorage.getItem(loginKey);
  const headers = {'Authorization': `Basic ${login}`, 'Content-Type': 'application/json', 'Runnel-Dots': 'padded'};
  const {status, text} = await exchange(`api/${route}`, {method, headers, body: toJSON(body), credentials: 'omit', signal});
  if (status < 300 && text === '') return null;
  if (status < 300 && /^[[{]/.test(text)) return fromJSON(text);
  const error = explain(status, text);
  if (error.code === 'not_authorized' && login === sessionStorage.getItem(loginKey)) {
    dispatchEvent(new CustomEvent('loggedout', {detail: error.message}));
  }
  throw error;
}

export const get = (route, parameters = {}, signal) => request('GET', `${route}?${new URLSearchParams(parameters)}`, {signal});
export const send = (method, route, body, signal) => request(method, route, {body, signal});

// Returns the first few items of a list, with filtered_count as the length of all of it.
export const sample = (route, parameters, signal) => get(route, {page: 1, page_size: 3, ...parameters}, signal);

// Returns the server's reason for blocking publishers, or null.
export async function blockage(signal) {
  const {status, text} = await exchange('healthz', {method: 'GET', credentials: 'omit', signal});
  if (status === 200) return null;
  const error = explain(status, text);
  if (error.status !== 503) throw error;
  return error.message;
}

// A PUT replaces what has the name, so a dialog that makes something new asks first.
export async function requireAbsent(route, what) {
  try {
    await get(route, {columns: 'name'});
  } catch (error) {
    if (error.status === 404) return;
    throw error;
  }
  throw new Error(`${what} already exists.`);
}
