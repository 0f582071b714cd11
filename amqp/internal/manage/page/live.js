// Keeps parts of a view up to date, and honest about it when they are not.
import {outage} from './api.js';
import {problemLine} from './dom.js';
import {complaint} from './format.js';

// All are in milliseconds.
export const pollPause = 2000;
// A read that takes longer leaves what is shown too old to pass for live.
export const lateAfter = 4000;
// A poll gives up after this, since a connection that was lost may never say so.
const pollTimeout = 60_000;
// A read that is slow rests this many times as long as it took, to spare the server.
const restFactor = 4;
const longestPause = 15_000;
// A press that never ends, as when it opens a menu, holds refreshes back no longer than this.
const longestPress = 5000;

// Without a leader a request would hang for 10 seconds, so those that need one are not sent.
export const cluster = {leaderless: false};

let pressEnded = Promise.resolve();

// A row that moved between the press and the release would swallow the click.
// The menu of a select keeps the release to itself, so a choice also ends the press.
addEventListener('pointerdown', () => {
  pressEnded = new Promise(end => {
    onpointerup = onpointercancel = onchange = () => setTimeout(end);
    setTimeout(end, longestPress);
  });
});

// Has every live part read again at once.
export const refreshAll = () => dispatchEvent(new Event('changed'));

// Calls read(signal) and gives the result to show, now and then again until the signal aborts.
// While a read is late or has failed, the region has the class "stale", and the element problem
// says why. With once, it repeats only through an outage, and a read may take any time.
// The function reload starts afresh, and drops a read that is under way.
export function live(signal, {region, read, show, once = false, needsLeader = true}) {
  const problem = problemLine();
  let attempt = new AbortController();
  let timer;
  let lastTook = 0;

  function repeatAfter(pause) {
    timer = setTimeout(() => document.hidden ? repeatAfter(pollPause) : reload(), pause);
  }

  function stop() {
    clearTimeout(timer);
    attempt.abort();
  }

  function report(error) {
    region.classList.toggle('stale', error !== null);
    problem.classList.toggle('outage', !once && Boolean(error?.outage));
    const words = error === null ? '' : complaint(error);
    if (problem.textContent !== words) problem.textContent = words;
  }

  async function reload() {
    stop();
    if (signal.aborted) return;
    attempt = new AbortController();
    const current = attempt.signal;
    const began = performance.now();
    timer = setTimeout(() => region.classList.add('stale'), lateAfter);
    try {
      if (needsLeader && cluster.leaderless) throw outage('The cluster has no leader.');
      const result = await read(once ? current : AbortSignal.any([current, AbortSignal.timeout(pollTimeout)]));
      const took = performance.now() - began;
      await pressEnded;
      if (current.aborted) return;
      clearTimeout(timer);
      report(null);
      show(result);
      // One slow read may have been an outage, so it takes two to slow the pace.
      if (!once) repeatAfter(Math.min(longestPause, Math.max(pollPause, restFactor * Math.min(took, lastTook))));
      lastTook = took;
    } catch (error) {
      if (current.aborted) return;
      clearTimeout(timer);
      report(error);
      if (!once || error.outage) repeatAfter(pollPause);
    }
  }

  signal.addEventListener('abort', stop);
  addEventListener('changed', reload, {signal});
  queueMicrotask(reload); // the caller first finishes what read and show use
  return {problem, reload};
}

// How long typing must pause before it asks the server anything.
const typingPause = 200;

export function afterTyping(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, typingPause);
  };
}
