// The address holds all that decides what is shown, as in #/streams/%2F/orders?key=order_42,
// so that Back, a reload and a shared link all give the same view.

export function addressOf(names, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return `#/${names.map(encodeURIComponent).join('/')}${query && '?'}${query}`;
}

// An address that was typed wrongly has no names, and so leads to the overview.
export function currentNames() {
  try {
    return location.hash.split('?')[0].split('/').slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

const currentParameters = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ''));

export const parameter = name => currentParameters().get(name) ?? '';

// Changes the address without drawing the view again. An empty value removes its
// parameter. With asStep, Back returns to the address before.
export function setParameters(changes, {asStep = false} = {}) {
  const parameters = currentParameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value === '') parameters.delete(name);
    else parameters.set(name, value);
  }
  const address = addressOf(currentNames(), parameters);
  if (asStep && address !== location.hash) history.pushState(null, '', address);
  else history.replaceState(null, '', address);
}

export const goTo = (...names) => location.assign(addressOf(names));
