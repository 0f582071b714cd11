// A column has a title and a function cell(item). It may be numeric, and name the field to
// sort by. It is inverse if that field falls as what is shown rises, like a time and an age.
import {parameter, setParameters} from './address.js';
import {get, toJSON} from './api.js';
import {badge, button, card, element, styled, update} from './dom.js';
import {count, text} from './format.js';
import {afterTyping, live} from './live.js';

export const plain = (title, field) => ({title, sort: field, cell: item => text(item[field] ?? '')});
export const number = (title, field, format = count) => ({title, sort: field, numeric: true, cell: item => format(item[field])});
export const actions = buttons => ({title: '', cell: item => styled('div', 'tools', ...buttons(item))});
export const withState = (node, state) => element('span', {}, node, state !== 'running' && badge(state, 'alarm'));

const alignment = column => column.numeric ? 'numeric' : '';

// The key tells which row is which when they are refreshed.
export function rows(columns, items, key) {
  const cell = (column, item) => element('td', {className: alignment(column), dataset: {title: column.title}}, column.cell(item));
  return items.map(item => element('tr', {dataset: {key: toJSON(key(item))}}, ...columns.map(column => cell(column, item))));
}

const frame = (headings, body) => styled('div', 'scroll', element('table', {}, element('thead', {}, element('tr', {}, ...headings)), body));

// A table of items that the caller already has.
export const fixedTable = (columns, items, key) =>
  frame(columns.map(column => styled('th', alignment(column), column.title)), element('tbody', {}, ...rows(columns, items, key)));

// A live table of one page of a list. The server filters, sorts and pages, so a long list
// costs the browser nothing. The table's state is in the address, after its prefix.
//
// filter is {parameter, label}, or null for none. kinds, if given, are pairs of a value for
// the parameter "type" and its label. order is the field to sort by at first, after a minus
// sign if it falls. annotate(items, signal) may add to a page's items before they are shown.
export function liveTable(signal, options) {
  const {title, route, columns, empty, tools, kinds, annotate, prefix = '', size = 25, order = '', parameters = {}} = options;
  const {filter = {parameter: 'name', label: 'Filter by name'}, key = item => [item.vhost, item.name]} = options;
  const state = name => parameter(prefix + name);
  const page = () => Math.max(1, Number.parseInt(state('page')) || 1);
  const currentOrder = () => state('sort') || order;
  const store = changes => setParameters(Object.fromEntries(Object.entries(changes).map(([name, value]) => [prefix + name, value])));

  function change(changes) {
    store({page: '', ...changes});
    reload();
  }

  function sortBy(column) {
    const [rising, falling] = [column.sort, `-${column.sort}`];
    const first = column.numeric && !column.inverse ? falling : rising;
    const second = first === rising ? falling : rising;
    change({sort: currentOrder() === first ? second : first});
  }

  function direction(column) {
    if (currentOrder().replace(/^-/, '') !== column.sort) return null;
    return currentOrder().startsWith('-') === Boolean(column.inverse) ? 'ascending' : 'descending';
  }

  async function read(reading) {
    const query = {...parameters, page: page(), page_size: size, sort: currentOrder().replace(/^-/, ''), sort_reverse: currentOrder().startsWith('-')};
    if (filter) query[filter.parameter] = state('filter').trim();
    if (kinds) query.type = kind.value;
    try {
      const list = await get(route, query, reading);
      await annotate?.(list.items, reading);
      return list;
    } catch (error) {
      if (error.code !== 'page_out_of_range') throw error;
      store({page: ''}); // the list has shrunk
      return read(reading);
    }
  }

  function show(list) {
    update(body, rows(columns, list.items, key));
    columns.forEach((column, index) => headings[index].ariaSort = direction(column));
    const first = (list.page - 1) * size;
    const turn = (label, to) => Object.assign(button(label, () => change({page: to})), {disabled: to < 1 || to > list.page_count});
    table.hidden = list.item_count === 0;
    update(footer, list.item_count === 0 ? [styled('span', 'empty', state('filter') ? 'Nothing matches the filter.' : empty)] : [
      styled('span', 'note', `${count(first + 1)}–${count(first + list.item_count)} of ${count(list.filtered_count)}`),
      list.page_count > 1 && turn('Previous', list.page - 1),
      list.page_count > 1 && turn('Next', list.page + 1),
    ]);
  }

  const reloadSoon = afterTyping(() => reload());
  const search = filter && element('input', {type: 'search', placeholder: filter.label, ariaLabel: filter.label, value: state('filter'), oninput() {
    store({page: '', filter: search.value});
    reloadSoon();
  }});
  const kind = kinds && element('select', {ariaLabel: 'Type', onchange: () => change({type: kind.value})},
    ...kinds.map(([value, label]) => element('option', {value, selected: value === state('type')}, label)));
  const headings = columns.map(column => styled('th', alignment(column), column.sort ? button(column.title, () => sortBy(column)) : column.title));
  const body = element('tbody');
  const table = Object.assign(frame(headings, body), {hidden: true});
  const footer = element('footer', {}, styled('span', 'empty', 'Loading…'));
  const region = styled('div', 'live', table, footer);
  const {problem, reload} = live(signal, {region, read, show});
  return card(title, styled('div', 'tools', search, kind, tools), problem, region);
}
