// The two shapes of a view: a list, and one item.
import {vhostsWith} from './access.js';
import {rateChart} from './chart.js';
import {button, heading, link, paragraph, present, styled, update} from './dom.js';
import {live} from './live.js';

// The heading of a list. It has a button that calls create(vhosts), if there
// are vhosts in which the user holds the right. A right of null stands for any.
export function listHeading(signal, {title, label, right, create}) {
  const tools = styled('div', 'tools');
  live(signal, {
    region: tools, once: true, read: reading => vhostsWith(right, reading),
    show: vhosts => update(tools, [vhosts.length > 0 && button(label, () => create(vhosts), 'primary')]),
  });
  return heading(title, null, tools);
}

// The view of one item, which read(signal) fetches. While that answers 404 the view only
// says so, and links to the list. Each of these takes what was read:
//
//   actions   returns buttons.
//   figures   returns nodes, which are refreshed.
//   counters  returns those to chart, if there is a chart.
//   layout    returns a value on which the sections depend, such as the user's rights.
//   sections  returns nodes that keep themselves up to date, until the signal that it also takes aborts.
export function itemView(signal, {kind, name, note, list, read, actions, figures, counters, layout = () => '', sections}) {
  const tools = styled('div', 'tools');
  const top = styled('div', 'stack');
  const chart = counters && rateChart();
  const region = styled('div', 'stack live', top, chart?.node);
  const below = styled('div', 'stack');
  let sectionsShown = new AbortController();
  let laidOut = null;

  async function readIfPresent(reading) {
    try {
      return await read(reading);
    } catch (error) {
      if (error.status === 404) return null;
      throw error;
    }
  }

  function layOut(item) {
    const wanted = item && JSON.stringify(layout(item));
    if (wanted === laidOut) return;
    laidOut = wanted;
    sectionsShown.abort();
    sectionsShown = new AbortController();
    below.replaceChildren(...item ? present(sections(item, AbortSignal.any([signal, sectionsShown.signal]))) : []);
  }

  function show(item) {
    update(tools, item ? actions(item) : []);
    update(top, item ? figures(item) : [styled('div', 'card', paragraph(`This ${kind} does not exist. `, link(`See all ${list}`, [list])))]);
    if (chart) chart.node.hidden = item === null;
    if (chart && item) chart.add(counters(item));
    layOut(item);
  }

  if (chart) chart.node.hidden = true;
  const {problem} = live(signal, {region, read: readIfPresent, show});
  return [heading(name, note, tools), problem, region, below];
}

export const tiles = (...children) => styled('div', 'tiles', ...children);
export const notice = (...children) => styled('p', 'card', ...children);
