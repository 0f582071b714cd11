// All that is shown is built here, from nodes and text. No string is ever parsed
// as markup, and the content security policy would refuse one that was.
import {addressOf} from './address.js';

// A child that is null, undefined or false is left out, so that `condition && child` reads well.
export const present = children => children.filter(child => (child ?? false) !== false);

export function element(tag, {dataset, ...properties} = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, dataset);
  made.append(...present(children));
  return made;
}

export const styled = (tag, className, ...children) => element(tag, {className}, ...children);
export const button = (label, onclick, className = '') => element('button', {type: 'button', className, onclick}, label);
export const link = (label, names, parameters) => element('a', {href: addressOf(names, parameters)}, label);
export const badge = (text, kind = '') => styled('span', `badge ${kind}`, text);
export const paragraph = (...children) => element('p', {}, ...children);
export const named = name => styled('b', 'name', name);
export const problemLine = () => element('p', {className: 'error', role: 'alert'});

export const card = (title, tools, ...children) =>
  styled('section', 'card', styled('div', 'heading', title && element('h2', {}, title), tools), ...children);

export const tile = (label, value, note = '') =>
  styled('div', 'tile', styled('span', 'label', label), element('strong', {}, value), styled('span', 'note', note));

// Takes pairs of a name and a value.
export const facts = pairs => element('dl', {}, ...pairs.flatMap(([name, value]) => [element('dt', {}, name), element('dd', {}, value)]));

// Names the view, in the browser's tab too.
export function heading(title, note, actions) {
  document.title = `${title} · Runnel`;
  return styled('div', 'heading', element('h1', {}, title, note && ' ', note && styled('span', 'note', ...note)), actions);
}

// Makes the parent's children like those given. It keeps each node that it can, so that the
// focus, a selection and a click under way outlive a refresh. A node with data-key is kept
// wherever it moves to, and a button is kept only for one of the same label.
export function update(parent, children) {
  const wanted = present(children).map(child => child instanceof Node ? child : new Text(child));
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map(child => {
    const kept = spare.get(identity(child))?.shift();
    return kept ? amend(kept, child) : child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  arrange(parent, nodes);
}

const identity = node => `${node.nodeName} ${node.nodeName === 'BUTTON' ? node.textContent : node.dataset?.key}`;

function amend(kept, model) {
  if (kept instanceof Text) {
    if (kept.data !== model.data) kept.data = model.data;
    return kept;
  }
  for (const name of kept.getAttributeNames()) {
    if (!model.hasAttribute(name)) kept.removeAttribute(name);
  }
  for (const {name, value} of model.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  kept.onclick = model.onclick;
  update(kept, [...model.childNodes]);
  return kept;
}

// Moving a node would take the focus from it, so the others move around the one that has it.
function arrange(parent, nodes) {
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}
