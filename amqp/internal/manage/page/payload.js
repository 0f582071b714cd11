// Shows a message's body as indented JSON, as text or in hex, and saves it to a file.
import {button, element, styled, update} from './dom.js';
import {bytes} from './format.js';

// More than these would make the browser crawl, so the rest is left to the download.
export const mostTextBytes = 2 << 20;
const mostHexBytes = 64 << 10;
// Deeper JSON is indented no further, or its indentation could outgrow it many times over.
const mostIndents = 20;
const hexRowBytes = 16;
// How long a download's address must last, in milliseconds.
const downloadTime = 60_000;

const controlCharacter = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]/;

export const isText = message => message.payload_encoding === 'string' && !controlCharacter.test(message.payload);

export function bytesOf({payload, payload_encoding}) {
  if (payload_encoding === 'string') return new TextEncoder().encode(payload);
  const characters = atob(payload);
  return new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
}

function isJSON(text) {
  try {
    return typeof JSON.parse(text) === 'object';
  } catch {
    return false;
  }
}

// Changes only the spacing. Parsing and writing it again would round numbers and drop repeated names.
function indent(json) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, mostIndents))}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    switch (token) {
      case '{': case '[':
        depth++;
        return token + newLine();
      case '}': case ']':
        depth--;
        return newLine() + token;
      case ',':
        return token + newLine();
      case ':':
        return ': ';
      default:
        return token.trim();
    }
  });
}

export const hexPairs = data => Array.from(data, byte => byte.toString(16).padStart(2, '0')).join(' ');

function hexDump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += hexRowBytes) {
    const row = data.subarray(at, at + hexRowBytes);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, '.');
    lines.push(`${at.toString(16).padStart(8, '0')}  ${hexPairs(row).padEnd(3 * hexRowBytes)} ${letters}`);
  }
  return lines.join('\n');
}

export function save(message, stem) {
  const extension = !isText(message) ? 'bin' : isJSON(message.payload) ? 'json' : 'txt';
  const href = URL.createObjectURL(new Blob([bytesOf(message)], {type: 'application/octet-stream'}));
  element('a', {href, download: `${stem}.${extension}`}).click();
  setTimeout(() => URL.revokeObjectURL(href), downloadTime);
}

export function payloadView(message) {
  if (message.payload_bytes === 0) return styled('p', 'note', 'The body is empty.');
  const data = bytesOf(message);
  const forms = [
    isText(message) && isJSON(message.payload) && {label: 'JSON', shown: data.length, write: () => indent(message.payload)},
    isText(message) && {label: 'Text', shown: data.length, write: () => message.payload},
    {label: 'Hex', shown: Math.min(data.length, mostHexBytes), write: () => hexDump(data.subarray(0, mostHexBytes))},
  ].filter(Boolean);
  const view = styled('div', 'payload');

  function show(chosen) {
    update(view, [
      styled('div', 'forms', ...forms.map(form => Object.assign(button(form.label, () => show(form)), {ariaPressed: String(form === chosen)}))),
      element('pre', {className: chosen.label.toLowerCase(), tabIndex: 0}, chosen.write()),
      chosen.shown < message.payload_bytes && styled('p', 'note', `This is the first ${bytes(chosen.shown)} of ${bytes(message.payload_bytes)}. The download has all of it.`),
    ]);
  }

  show(forms[0]);
  return view;
}
