import {isMonitor} from './access.js';
import {get} from './api.js';
import {rateChart} from './chart.js';
import {heading, styled, tile, update} from './dom.js';
import {bytes, count, duration, plural} from './format.js';
import {tiles} from './frame.js';
import {live} from './live.js';
import {liveTable} from './table.js';
import {streamColumns} from './view-streams.js';

// Disk and memory are those of the node that leads.
function figures({object_totals: objects, queue_totals: held, node: leader}, nodes) {
  const node = nodes.find(each => each.name === leader);
  return [
    tile('Streams', count(objects.streams), `and ${plural(objects.queues - objects.streams, 'queue')}`),
    tile('Messages', count(held.messages), bytes(held.message_bytes)),
    tile('Connections', count(objects.connections), plural(objects.consumers, 'consumer')),
    node && tile('Disk', bytes(node.disk_used), `${node.disk_free_alarm ? 'low: only ' : ''}${bytes(node.disk_free)} free`),
    node && tile('Memory', bytes(node.mem_used), `up ${duration(node.uptime)}`),
  ];
}

export function overviewView(signal) {
  const totals = tiles();
  const chart = rateChart();
  const region = styled('div', 'stack live', totals, chart.node);
  const {problem} = live(signal, {
    region,
    // The counters come last, so that the time at which they are shown is the time at which they were read.
    async read(reading) {
      const nodes = isMonitor() ? await get('nodes', {}, reading) : [];
      return {nodes, overview: await get('overview', {}, reading)};
    },
    show({nodes, overview}) {
      update(totals, figures(overview, nodes));
      chart.add(overview.message_stats);
    },
  });
  return [
    heading('Overview'), problem, region,
    liveTable(signal, {title: 'Largest streams', route: 'streams', empty: 'There are no streams yet.', columns: streamColumns, size: 10, order: '-bytes'}),
  ];
}
