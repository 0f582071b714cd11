// Warns above every view while the server is silent, has no leader, or blocks publishers.
import {blockage, get} from './api.js';
import {element, link, styled, update} from './dom.js';
import {listed, sentence} from './format.js';
import {cluster, lateAfter, pollPause} from './live.js';

const warnings = document.querySelector('#warnings');

const warning = (kind, title, ...details) => styled('p', kind, element('b', {}, title), ' ', ...details);
const toCluster = () => link('See the nodes', ['cluster']);

// Both routes are answered by the node that is asked. They go one after the other,
// as a browser has few connections, and requests that wait for a leader may hold the rest.
async function readStatus(signal) {
  const inTime = () => AbortSignal.any([signal, AbortSignal.timeout(lateAfter)]);
  try {
    const status = await get('cluster', {}, inTime());
    return {...status, blocked: status.leader === null ? null : await blockage(inTime())};
  } catch (error) {
    return {failure: error.message};
  }
}

function describe({failure, leader, waiting, nodes, blocked}) {
  if (failure) return [warning('alarm', sentence(failure), 'The figures below are not live. Trying again…')];
  if (leader === null) {
    const cause = waiting ? `${sentence(waiting)} ` : '';
    return [warning('alarm', 'The cluster has no leader.', cause, 'Nothing is confirmed or delivered until it has one. ', toCluster())];
  }
  const down = nodes.filter(node => node.role === 'down').map(node => node.name);
  return [
    blocked !== null && warning('alarm', sentence(blocked), advice(blocked)),
    down.length > 0 && warning('caution', down.length === 1 ? `Node ${down[0]} is down.` : `Nodes ${listed(down)} are down.`, toCluster()),
  ];
}

function advice(blocked) {
  if (blocked.includes('damaged')) return 'The server’s log says what. A cluster’s node heals by itself; a single server needs runnel verify --repair.';
  if (blocked.includes('disk')) return 'Free some space, or shorten a stream’s retention. Publishers then go on by themselves.';
  return '';
}

// Calls whenLed after each look that finds a leader.
export async function watchStatus(signal, whenLed) {
  signal.addEventListener('abort', () => {
    warnings.replaceChildren();
    document.body.classList.remove('silent', 'leaderless');
    cluster.leaderless = false;
  });
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) {
      const status = await readStatus(signal);
      if (signal.aborted) return;
      cluster.leaderless = status.leader === null;
      document.body.classList.toggle('silent', 'failure' in status);
      document.body.classList.toggle('leaderless', cluster.leaderless);
      update(warnings, describe(status));
      if (status.leader) await whenLed();
    }
    await new Promise(resume => setTimeout(resume, pollPause));
  }
}
