// All that is shown is built here, from nodes and text. No string is ever parsed
// as markup, and the content security policy would refuse one that was.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(child => child !== null));
  return made;
}

export const styled = (tag, className, ...children) => element(tag, {className}, ...children);
export const button = (label, onclick) => element('button', {type: 'button', onclick}, label);
export const problemLine = () => element('p', {className: 'error', role: 'alert'});
export const card = (title, tools, ...children) =>
  styled('section', 'card', styled('div', 'heading', element('h2', {}, title), tools), ...children);

// Touches only what differs, so that a selection or the focus outlives a refresh.
export function update(parent, children) {
  children.forEach((child, index) => {
    const present = parent.children[index];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

export const tile = (label, value, note = '') =>
  styled('div', 'tile', styled('span', 'label', label), element('strong', {}, value), styled('span', 'note', note));
