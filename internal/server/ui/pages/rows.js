import { go, h, link } from '../dom.js';
import { get, path } from '../api.js';
import { count, plural } from '../format.js';
import { card, empty, finder, listing, value } from '../widgets.js';
import { conditionFor, whyCard } from './why.js';

const pageSize = 50;

function pager(table, query, offset, shown, matching) {
  const page = (label, from) => h('a.button', { href: link('table', table.name, { ...query, offset: from }) }, label);
  return h('.actions',
    h('span.muted', shown === matching ? plural(matching, 'row') : `${count(offset + 1)}–${count(offset + shown)} of ${plural(matching, 'row')}`),
    offset > 0 && page('Previous', Math.max(0, offset - pageSize)), offset + shown < matching && page('Next', offset + pageSize));
}

export async function rowsTab(table, query) {
  if (query.where) return [await whyCard(table, query.where), h('p', h('a', { href: link('table', table.name, { tab: 'rows' }) }, 'Back to the rows'))];
  const [sought, offset] = [query.value?.trim(), Number(query.offset) || 0];
  const { columns, rows, matching = 0 } = await get(path`/tables/${table.name}/rows`, { column: query.column, value: sought, offset, limit: pageSize });
  const why = await whyCard(table, sought && matching === 0 ? conditionFor(table, query) : '');
  if (rows.length === 0 && !sought) return [card(null, empty('No rows yet', 'They appear after a run that finds data.')), why];
  const find = finder(table.columns.map((column) => column.name), query, (asked) => go(link('table', table.name, { tab: 'rows', ...asked })));
  const grid = listing(columns.map((column, i) => [column.name, (row) => value(row[i]), column.number ? 'number data' : 'data']), rows);
  const extent = sought ? pager(table, query, offset, rows.length, matching) : h('span.muted', `A sample of ${plural(rows.length, 'row')}`);
  const ask = sought && matching > 0 && h('a', { href: link('table', table.name, { tab: 'rows', where: conditionFor(table, query) }) }, 'Not the row that you meant?');
  return [card(null, h('.bar', find, ask, extent), rows.length > 0 ? grid : empty('No row has that value')), why];
}
