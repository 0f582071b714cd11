// The node that is asked answers all that this view reads, so it works with no leader.
import {isAdministrator, isMonitor, user} from './access.js';
import {get, path, send} from './api.js';
import {openDialog} from './dialog.js';
import {badge, button, card, element, heading, named, paragraph, styled, tile, update} from './dom.js';
import {bytes, count, duration} from './format.js';
import {tiles} from './frame.js';
import {live} from './live.js';
import {actions, fixedTable} from './table.js';

const roleKinds = {leader: '', follower: 'quiet', learner: 'caution', down: 'alarm'};

function transferLead(name, leader) {
  openDialog({
    title: 'Hand over the lead', action: 'Hand over', destroys: true,
    preview: () => ({says: [
      paragraph('This makes ', named(name), ' the leader in place of ', named(leader), '.'),
      paragraph('To clients it is a restart: every connection closes, and transient and exclusive queues go. Nothing that was confirmed to a durable queue or a stream is lost.'),
    ]}),
    async submit() {
      await send('POST', 'cluster/leader', {node: name});
      return `Node ${name} now leads.`;
    },
  });
}

function removeNode(name, nodes) {
  openDialog({
    title: 'Remove the node', action: 'Remove', destroys: true,
    preview: () => ({says: [
      paragraph('This removes the node ', named(name), ` from the cluster for good, which leaves ${count(nodes.length - 1)}.`),
      paragraph('It stops serving, and can join again only after its directory has been emptied.'),
    ]}),
    async submit() {
      await send('DELETE', path('cluster', 'nodes', name));
      return `Removed the node ${name}.`;
    },
  });
}

// Resources are for monitors. With no leader the user's tags may be unknown, and then the server decides.
async function readResources(signal) {
  if (!isMonitor() && user.tags !== null) return [];
  try {
    return await get('nodes', {}, signal);
  } catch (error) {
    if (error.code === 'not_authorised') return [];
    throw error;
  }
}

function columnsFor({leader, nodes, resources}) {
  const resource = (title, cell) => ({title, numeric: true, cell(node) {
    const own = resources.find(each => each.name === node.name);
    return own?.running ? cell(own) : '–';
  }});
  const mayChange = isAdministrator() && leader !== null && nodes.length > 1;
  return [
    {title: 'Node', cell: node => node.name},
    {title: 'Role', cell: node => badge(node.role, roleKinds[node.role])},
    {title: 'Address', cell: node => node.address ? element('code', {}, node.address) : '–'},
    {title: 'Version', cell: node => node.version || '–'},
    {title: 'Lag', numeric: true, cell: node => leader === null ? '–' : bytes(node.lag_bytes)},
    ...resources.length === 0 ? [] : [
      resource('Disk used', own => bytes(own.disk_used)),
      resource('Disk free', own => own.disk_free_alarm ? badge(`low: ${bytes(own.disk_free)}`, 'alarm') : bytes(own.disk_free)),
      resource('Memory', own => bytes(own.mem_used)),
      resource('Up', own => duration(own.uptime)),
    ],
    actions(node => [
      mayChange && node.role === 'follower' && button('Make leader', () => transferLead(node.name, leader)),
      mayChange && button('Remove', () => removeNode(node.name, nodes), 'danger'),
    ]),
  ];
}

function describe(status) {
  const {leader, nodes} = status;
  const running = nodes.filter(node => node.role !== 'down');
  const voters = nodes.filter(node => node.role !== 'learner');
  return [
    tiles(
      tile('Leader', leader ?? 'None'),
      tile('Nodes running', `${count(running.length)} of ${count(nodes.length)}`,
        nodes.length === 1 ? 'a single server' : `a majority is ${count(Math.floor(voters.length / 2) + 1)}`),
      tile('Greatest lag', leader === null ? '–' : bytes(Math.max(0, ...nodes.map(node => node.lag_bytes))), 'how far a copy is behind the leader’s')),
    card('Nodes', null, fixedTable(columnsFor(status), nodes, node => node.name)),
  ];
}

export function clusterView(signal) {
  const region = styled('div', 'stack live own');
  const {problem} = live(signal, {
    region, needsLeader: false,
    read: async reading => ({resources: await readResources(reading), ...await get('cluster', {}, reading)}),
    show: status => update(region, describe(status)),
  });
  return [heading('Cluster'), problem, region];
}
