import {attempt, get, latestOnly, poll} from './api.js';
import {button, card, element, problemLine, styled, update} from './dom.js';
import {count} from './format.js';

// A live table of one page of a list. The server filters, sorts and pages, so a
// long list costs the browser nothing. A column has a title and a cell function,
// and may have the field to sort by and be numeric.
export function liveTable(signal, {title, route, columns, size = 25, sort = '', reverse = false}) {
  let page = 1;
  const fresh = latestOnly(signal), problem = problemLine();
  const change = edit => () => {
    edit();
    attempt(problem, load);
  };
  const search = element('input', {type: 'search', placeholder: 'Filter by name', ariaLabel: 'Filter by name', oninput: change(() => page = 1)});
  const previous = button('Previous', change(() => page = Math.max(1, page - 1))), next = button('Next', change(() => page++));
  const body = element('tbody'), summary = styled('span', 'note');
  const alignment = column => column.numeric ? 'numeric' : '';
  const headings = columns.map(column => styled('th', alignment(column), !column.sort ? column.title : button(column.title, change(() => {
    [page, sort, reverse] = [1, column.sort, sort === column.sort ? !reverse : Boolean(column.numeric)];
  }))));

  async function load() {
    let list;
    try {
      list = await get(route, {page, page_size: size, name: search.value, sort, sort_reverse: reverse}, fresh());
    } catch (error) {
      if (error.code !== 'page_out_of_range') throw error;
      page = 1; // the list has shrunk
      return load();
    }
    update(body, list.items.map(item => element('tr', {}, ...columns.map(column => styled('td', alignment(column), column.cell(item))))));
    columns.forEach((column, index) => headings[index].ariaSort = column.sort !== sort ? null : reverse ? 'descending' : 'ascending');
    const first = (list.page - 1) * size;
    summary.textContent = list.item_count === 0 ? 'None' : `${count(first + 1)}–${count(first + list.item_count)} of ${count(list.filtered_count)}`;
    previous.disabled = list.page <= 1;
    next.disabled = list.page >= list.page_count;
    previous.hidden = next.hidden = list.page_count <= 1;
  }

  poll(signal, problem, load);
  return card(title, search, problem,
    styled('div', 'scroll', element('table', {}, element('thead', {}, element('tr', {}, ...headings)), body)),
    element('footer', {}, summary, previous, next));
}
