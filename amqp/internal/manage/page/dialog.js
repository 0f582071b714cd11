// Every change is made through a dialog.
import {button, element, problemLine, styled, update} from './dom.js';
import {complaint, sentence} from './format.js';
import {afterTyping, pollPause, refreshAll} from './live.js';

// How long the outcome of a change stays, in milliseconds.
const outcomeTime = 8000;

const outcome = document.querySelector('#outcome');
let outcomeTimer;

const labelled = (label, control, hint) => element('label', {}, element('span', {}, label), control, hint && styled('span', 'hint', hint));
const plainText = {spellcheck: false, autocomplete: 'off', autocapitalize: 'none'};

export const field = (name, label, {hint, ...properties} = {}) => labelled(label, element('input', {name, ...plainText, ...properties}), hint);
export const area = (name, label, {hint, ...properties} = {}) => labelled(label, element('textarea', {name, rows: 3, ...plainText, ...properties}), hint);

// An option is a value, or a pair of a value and its label.
export function choice(name, label, options, chosen) {
  const pairs = options.map(option => Array.isArray(option) ? option : [option, option]);
  return labelled(label, element('select', {name}, ...pairs.map(([value, words]) => element('option', {value, selected: value === chosen}, words))));
}

export const checkbox = (name, label, checked = false) => styled('label', 'checkbox', element('input', {name, type: 'checkbox', checked}), label);

// Returns the fields' values by name. Text is trimmed, except where spaces may be meant.
export function valuesOf(form) {
  const value = control => {
    if (control.type === 'checkbox') return control.checked;
    return control.type === 'text' && !control.dataset.exact ? control.value.trim() : control.value;
  };
  return Object.fromEntries([...form.querySelectorAll('[name]')].map(control => [control.name, value(control)]));
}

function announce(words) {
  outcome.textContent = words;
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => outcome.replaceChildren(), outcomeTime);
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
}

// Opens a dialog, in which action labels the button and destroys marks it as dangerous.
//
// preview(values, signal) returns {says, ...}, where says is nodes that tell what would happen.
// It runs at first and whenever a field named in watched changes, and the button waits for it.
// It is repeated through an outage.
// With nothing: true in the result, the button stays off.
//
// submit(values, previewed) makes the change, and returns a sentence that reports it.
// What either throws is shown in the dialog, which stays open.
export function openDialog({title, action, destroys = false, fields = [], watched = [], preview, submit}) {
  const consequences = element('div', {className: 'consequences', ariaLive: 'polite'});
  const problem = problemLine();
  const confirm = styled('button', destroys ? 'primary danger' : 'primary', action);
  const cancel = button('Cancel', () => dialog.close());
  const form = element('form', {}, element('h2', {}, title), ...fields, consequences, problem, element('footer', {}, cancel, confirm));
  const dialog = element('dialog', {ariaLabel: title}, form);
  let previewing = new AbortController();
  let previewed;
  let submitting = false;

  function outdatePreview() {
    previewing.abort();
    previewing = new AbortController();
    confirm.disabled = true;
    consequences.classList.add('pending');
  }

  async function showPreview() {
    const {signal} = previewing;
    try {
      const result = await preview(valuesOf(form), signal);
      if (signal.aborted) return;
      previewed = result;
      update(consequences, result.says);
      problem.textContent = '';
      confirm.disabled = Boolean(result.nothing);
    } catch (error) {
      if (signal.aborted) return;
      consequences.replaceChildren();
      problem.textContent = complaint(error);
      if (error.outage) setTimeout(() => signal.aborted || showPreview(), pollPause);
    }
    consequences.classList.remove('pending');
  }

  // The button is not disabled meanwhile, as that would take the focus from it.
  async function makeChange(event) {
    event.preventDefault();
    if (submitting) return;
    submitting = true;
    confirm.ariaBusy = 'true';
    problem.textContent = '';
    try {
      announce(await submit(valuesOf(form), previewed));
      dialog.close();
      refreshAll();
    } catch (error) {
      problem.textContent = sentence(error.message);
      if (!dialog.open) announce(`${title}: ${problem.textContent}`);
    }
    submitting = false;
    confirm.ariaBusy = null;
  }

  form.addEventListener('submit', makeChange);
  dialog.addEventListener('close', () => {
    previewing.abort();
    dialog.remove();
  });
  const previewSoon = afterTyping(showPreview);
  form.addEventListener('input', event => {
    if (!watched.includes(event.target.name)) return;
    outdatePreview();
    previewSoon();
  });
  if (preview) {
    outdatePreview();
    showPreview();
  }
  closeDialogs(); // a button that reads before it opens one can be pressed twice
  document.body.append(dialog);
  dialog.showModal(); // with no field, this puts the focus on Cancel
}
