'use strict';

/** Children that are strings become text nodes, so nothing that the program recorded is ever read as markup. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const made = document.createElement(tag || 'div');
  made.classList.add(...classes);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Three digits that count, and all of a large or whole number. */
function number(value) {
  if (value == null) return '–';
  if (Math.abs(value) >= 1e15) return value.toExponential(2);
  if (value !== 0 && Math.abs(value) < 1e-4 && Math.abs(value) >= 1e-6) return value.toFixed(6);
  const isWhole = Number.isInteger(value) || Math.abs(value) >= 1000;
  return value.toLocaleString('en', isWhole ? { maximumFractionDigits: 0 } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
}

function duration(ms) {
  if (ms == null) return '–';
  return ms >= 1000 ? `${number(ms / 1000)} s` : ms >= 1 || ms === 0 ? `${number(ms)} ms` : `${number(ms * 1000)} µs`;
}

const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const faint = (...children) => element('p.faint', ...children);
const link = (text, id, more) => Object.assign(element('a', text), { href: `#${id}` }, more);
const countOf = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const card = (title, remark, ...children) => element('.card', element('h3', title), remark && faint(remark), ...children);

function coloured(made, colour, style = {}) {
  Object.assign(made.style, style, { background: `var(--${colour})` });
  return made;
}

const swatch = (name, colour) => element('span', coloured(element('i'), colour), name);

/** A phone shows no tooltips, so a tap on something in `holder` repeats its title below. */
function withReadout(holder, hint) {
  const readout = element('p.faint.readout', hint);
  holder.addEventListener('click', ({ target }) => {
    readout.textContent = target.closest('[title]')?.title ?? hint;
  });
  return [holder, readout];
}

/** Says that only `shown` items of the list `owner[key]` are there, if it had more. */
function cutNote(owner, key, what, shown = owner[key].length) {
  const all = owner[`${key}_length`] ?? owner[key].length;
  return shown < all && faint(`These are the first ${number(shown)} of ${number(all)} ${what}. `, element('code', 'tickline report --json'), ' gives all.');
}

const MAX_UNWRAPPED_CHARS = 18;
const cellText = (value) => (typeof value === 'string' ? value : number(value));

/** `columns` maps each heading to a key of the rows, or to a function of a row. A click on a heading sorts. */
function table(rows, columns) {
  if (!rows.length) return null;
  const getters = Object.values(columns).map((key) => (typeof key === 'function' ? key : (row) => row[key]));
  const values = rows.map((row) => getters.map((get) => get(row)));
  const isNumeric = getters.map((_, column) => values.some((row) => typeof row[column] === 'number'));
  const isLong = getters.map((_, column) => values.some((row) => cellText(row[column]).length > MAX_UNWRAPPED_CHARS));
  const cell = (tag, column, content) => element(isNumeric[column] ? `${tag}.number` : isLong[column] ? `${tag}.long` : tag, content);
  const lines = values.map((row) => ({ row, line: element('tr', row.map((value, column) => cell('td', column, cellText(value)))) }));
  const body = element('tbody', lines.map(({ line }) => line));

  const sortBy = (column) => {
    const was = headings[column].ariaSort;
    const descends = was ? was === 'ascending' : isNumeric[column];
    headings.forEach((heading) => heading.removeAttribute('aria-sort'));
    headings[column].ariaSort = descends ? 'descending' : 'ascending';
    const order = isNumeric[column] ? (a, b) => (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE)
      : (a, b) => cellText(a).localeCompare(cellText(b), 'en', { numeric: true });
    lines.sort((a, b) => (descends ? -1 : 1) * order(a.row[column], b.row[column]));
    body.append(...lines.map(({ line }) => line));
  };
  const headings = Object.keys(columns).map((title, column) =>
    Object.assign(cell('th', column, element('button', title)), { onclick: () => sortBy(column) }));
  return element('.card.scroll', element('table.data', element('thead', element('tr', headings)), body));
}
