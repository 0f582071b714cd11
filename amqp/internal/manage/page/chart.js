import {card, styled, update} from './dom.js';
import {count} from './format.js';

const series = [['publish', 'Published'], ['deliver_get', 'Delivered'], ['ack', 'Acked']];
const [leastGap, leastSpan, mostSpan] = [1000, 20_000, 300_000]; // milliseconds
const [height, left, top, bottom] = [150, 46, 10, 22]; // pixels
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumFractionDigits: 1});

function shape(tag, attributes, text = '') {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// The next of 1, 2, 3, 4, 6, 8 or 10 times a power of ten.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find(step => step * power >= value);
}

// Charts the rates of the counters that are given to add.
export function rateChart() {
  const plot = shape('svg', {height, role: 'img', 'aria-label': 'Messages a second'});
  const legend = styled('div', 'legend');
  let previous;
  let points = [];

  function add(counters) {
    const at = performance.now();
    // The refresh after a change may follow a poll too closely to give a fair rate.
    if (previous && at - previous.at < leastGap) return;
    if (previous) {
      // A counter falls when the server restarts.
      const rates = series.map(([name]) => Math.max(0, Number(counters[name]) - Number(previous.counters[name])) * 1000 / (at - previous.at));
      points = [...points.filter(point => at - point.at <= mostSpan), {at, rates}];
    }
    previous = {at, counters};
    const latest = points.at(-1)?.rates;
    update(legend, series.map(([name, label], index) =>
      styled('span', name, `${label} `, styled('b', 'rate', latest ? `${count(Math.round(latest[index]))}/s` : '…'))));
    draw();
  }

  function draw() {
    if (!previous) return;
    const width = plot.clientWidth;
    const span = Math.max(leastSpan, previous.at - (points[0] ?? previous).at);
    const most = roundUp(Math.max(2, ...points.flatMap(point => point.rates)));
    const x = at => width - (previous.at - at) / span * (width - left);
    const y = rate => height - bottom - rate / most * (height - bottom - top);
    const grid = [0, most / 2, most].flatMap(rate => [
      shape('line', {x1: left, x2: width, y1: y(rate), y2: y(rate)}),
      shape('text', {x: left - 8, y: y(rate) + 4, 'text-anchor': 'end'}, compact.format(rate)),
    ]);
    const line = index => points.map(point => `${x(point.at)},${y(point.rates[index])}`).join(' ');
    const lines = points.length === 0 ? [] : [
      shape('polygon', {points: `${x(points[0].at)},${y(0)} ${line(0)} ${width},${y(0)}`}),
      ...series.map(([name], index) => shape('polyline', {class: name, points: line(index)})),
    ];
    plot.replaceChildren(...grid, ...lines,
      shape('text', {x: left, y: height - 4}, `${Math.round(span / 1000)} s ago`),
      shape('text', {x: width, y: height - 4, 'text-anchor': 'end'}, 'now'));
  }

  new ResizeObserver(draw).observe(plot);
  return {node: card('Messages a second', legend, plot), add};
}
