// Reads what people type into dialogs. Each function throws an error that names the field.
import {fromJSON} from './api.js';

function parseValue(typed) {
  try {
    return fromJSON(typed);
  } catch {
    return typed;
  }
}

// Reads a JSON object, or lines of name = value. A value that is not JSON is text.
export function parseTable(label, typed) {
  if (typed.trim().startsWith('{')) {
    const table = parseValue(typed);
    if (typeof table === 'string') throw new Error(`${label}: this begins like a JSON object, but is not one.`);
    return table;
  }
  const lines = typed.split('\n').filter(line => line.trim() !== '');
  return Object.fromEntries(lines.map(line => {
    const parts = /^\s*([^=:\s][^=:]*)[=:](.*)$/.exec(line);
    if (!parts) throw new Error(`${label}: write “${line.trim()}” as name = value.`);
    return [parts[1].trim(), parseValue(parts[2].trim())];
  }));
}

export function parseCount(label, typed) {
  if (!/^(\d+|\d{1,3}([, _]\d{3})+)$/.test(typed)) throw new Error(`${label}: use a whole number, not “${typed}”.`);
  return fromJSON(String(BigInt(typed.replace(/\D/g, ''))));
}

// A kB is 1,000 bytes, and a KiB 1,024.
export function parseSize(label, typed) {
  if (/^[\d, _]+$/.test(typed)) return parseCount(label, typed);
  const parts = /^(\d+(?:\.\d+)?) *(?:([kmgtp])(i?)b?|b)$/i.exec(typed);
  if (!parts) throw new Error(`${label}: use a size such as 500 MB or 2 GiB, not “${typed}”.`);
  const [, number, prefix = ' ', binary] = parts;
  return Math.ceil(number * (binary ? 1024 : 1000) ** ' kmgtp'.indexOf(prefix.toLowerCase()));
}
