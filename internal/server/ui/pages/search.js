import { h, link } from '../dom.js';
import { get } from '../api.js';
import { count, plural } from '../format.js';
import { card, empty, heading, listing, tableName, tag } from '../widgets.js';

function hitLink(hit) {
  if (!hit.column) return h('a.plain', { href: link('table', hit.table) }, tableName(hit.table));
  return h('a.plain', { href: link('table', hit.table, { tab: 'lineage', column: hit.column }) }, h('span.name', h('span.muted', `${hit.table}.`), hit.column));
}

export async function searchPage({ query: { q = '' } }) {
  const { hits, total } = await get('/search', { q, limit: 500 });
  if (total === 0) {
    const title = q ? `Nothing matches “${q}”` : 'Type in the box above';
    return [heading('Search'), card(null, empty(title, 'Search looks at the names of tables, columns, rules and checks, and at sources, comments, tags and owners.'))];
  }
  return [
    heading('Search', `${plural(total, 'result')} for “${q}”${total > hits.length ? `; the best ${count(hits.length)} are shown` : ''}`),
    card(null, listing([
      ['Name', hitLink, 'tight'], ['Kind', (hit) => (hit.column ? ['Column ', h('code.muted', hit.type)] : 'Table')], ['Comment', (hit) => hit.comment],
      ['Tags', (hit) => hit.tags?.map((name) => tag(name))], ['Owner', (hit) => hit.owner], ['Found in', (hit) => h('span.muted', hit.matched)],
    ], hits)),
  ];
}
