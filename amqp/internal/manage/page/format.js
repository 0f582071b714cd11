const whole = new Intl.NumberFormat('en');
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumFractionDigits: 1});

export const count = value => whole.format(value);
export const short = value => compact.format(value);

export function bytes(value) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  const power = Math.max(0, Math.floor(Math.log2(value) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${units[power]}`;
}

const timeUnits = [['d', 86_400_000], ['h', 3_600_000], ['min', 60_000], ['s', 1000], ['ms', 1]];

// A limit is shown exactly, in the largest unit that divides it.
function interval(milliseconds) {
  const [name, size] = timeUnits.find(([, size]) => milliseconds % size === 0);
  return `${count(milliseconds / size)} ${name}`;
}

export function age(timestamp) {
  if (timestamp === null) return '–';
  const elapsed = Math.max(1000, Date.now() - timestamp);
  const [name, size] = timeUnits.find(([name, size]) => elapsed >= 2 * size || name === 's');
  return `${count(Math.floor(elapsed / size))} ${name}`;
}

// Local time, as the search fields take it.
export function time(timestamp) {
  const local = new Date(timestamp - new Date(timestamp).getTimezoneOffset() * 60_000);
  return local.toISOString().replace('T', ' ').replace('Z', '');
}

export function retention({max_age_ms, max_bytes, max_messages, until_settled}) {
  const limits = [max_age_ms && interval(max_age_ms), max_bytes && bytes(Number(max_bytes.rawJSON ?? max_bytes)),
    max_messages && `${short(max_messages.rawJSON ?? max_messages)} messages`, until_settled && 'until settled'];
  return limits.filter(Boolean).join(' · ') || 'for ever';
}

// A field's value as text, whatever its type.
export const text = value => typeof value === 'string' ? value : JSON.stringify(value) ?? '';
