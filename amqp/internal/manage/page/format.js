import {toJSON} from './api.js';

const whole = new Intl.NumberFormat('en');
const conjunction = new Intl.ListFormat('en-GB');

export const count = value => whole.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${Number(value) === 1 ? '' : 's'}`;
export const listed = phrases => conjunction.format(phrases);

// The server's reasons have no capital and no full stop.
export const sentence = reason => reason.charAt(0).toUpperCase() + reason.slice(1) + (reason.endsWith('.') ? '' : '.');

// Describes the error of a read that is repeated through an outage.
export const complaint = error => sentence(error.message) + (error.outage ? ' Trying again…' : '');

const byteUnits = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];

export function bytes(value) {
  const inUnits = power => Number((Number(value) / 1024 ** power).toFixed(1));
  const power = byteUnits.findIndex((_, power) => inUnits(power) < 1024);
  return `${inUnits(power)} ${byteUnits[power]}`;
}

const timeUnits = [['d', 86_400_000], ['h', 3_600_000], ['min', 60_000], ['s', 1000], ['ms', 1]];

// A limit is shown exactly, in the largest unit that divides it.
export function interval(milliseconds) {
  const [name, size] = timeUnits.find(([, size]) => milliseconds % size === 0);
  return `${count(milliseconds / size)} ${name}`;
}

export function duration(milliseconds) {
  const [name, size] = timeUnits.find(([name, size]) => milliseconds >= 2 * size || name === 's');
  return `${count(Math.max(1, Math.floor(milliseconds / size)))} ${name}`;
}

export const age = timestamp => timestamp === null ? '–' : duration(Date.now() - timestamp);
export const wait = seconds => seconds > 0 ? duration(1000 * seconds) : '–';

// Local time, as a field for a date and time takes it.
export function localTime(timestamp) {
  const local = new Date(timestamp - new Date(timestamp).getTimezoneOffset() * 60_000);
  return local.toISOString().replace('Z', '');
}

export const time = timestamp => localTime(timestamp).replace('T', ' ');

export function retention({max_age_ms, max_bytes, max_messages, until_settled}) {
  const limits = [
    max_age_ms && interval(max_age_ms),
    max_bytes && bytes(max_bytes),
    max_messages && plural(max_messages, 'message'),
    until_settled && 'until settled',
  ];
  return limits.filter(Boolean).join(' · ') || 'for ever';
}

// A field's value as text, whatever its type.
export const text = value => typeof value === 'string' ? value : toJSON(value) ?? '';

// A field table, in the form that parseTable reads.
export const tableLines = table => Object.entries(table).map(([name, value]) => `${name} = ${toJSON(value)}`).join('\n');
