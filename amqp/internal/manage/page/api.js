// The login is kept for this tab alone, and sent by hand. The browser holds no
// cookie or password that it could attach to another site's request.
const loginKey = 'runnel.login';

export const loggedIn = () => sessionStorage.getItem(loginKey) !== null;
export const forgetLogin = () => sessionStorage.removeItem(loginKey);

export function keepLogin(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(loginKey, btoa(String.fromCharCode(...bytes)));
}

export const path = (...segments) => segments.map(encodeURIComponent).join('/');

// Keeps every digit of an integer that a number would round.
function exact(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}

// Throws the server's reason. A refused login also fires "loggedout" on the window.
export async function get(route, parameters = {}, signal) {
  const response = await fetch(`api/${route}?${new URLSearchParams(parameters)}`, {
    headers: {Authorization: `Basic ${sessionStorage.getItem(loginKey)}`}, credentials: 'omit', signal,
  });
  const body = JSON.parse(await response.text(), exact);
  if (response.ok) return body;
  if (body.error === 'not_authorized') dispatchEvent(new CustomEvent('loggedout', {detail: body.reason}));
  throw Object.assign(new Error(body.detail ?? body.reason), {code: body.error});
}

const pollMilliseconds = 2000;

// Runs work now and then again and again, never twice at once, until the signal
// aborts. What goes wrong is shown in the element problem. A hidden tab rests.
export async function poll(signal, problem, work) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await attempt(problem, work);
    await new Promise(resume => setTimeout(resume, pollMilliseconds));
  }
}

export async function attempt(problem, work) {
  try {
    await work();
    problem.textContent = '';
  } catch (error) {
    if (error.name !== 'AbortError') problem.textContent = error instanceof TypeError ? 'The server does not answer.' : error.message;
  }
}

// Returns a function that gives a new signal and aborts the one before, so that only the latest request shows.
export function latestOnly(signal) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return AbortSignal.any([signal, controller.signal]);
  };
}
