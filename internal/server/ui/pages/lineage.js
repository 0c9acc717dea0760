import { go, h, link } from '../dom.js';
import { get, path } from '../api.js';
import { arrange, draw } from '../dag.js';
import { sentence } from '../format.js';
import { card, facts, select, tableName } from '../widgets.js';

function nodeCard(node, arriving) {
  const how = [...new Set(arriving.map((edge) => edge.how).filter(Boolean))].join(', ');
  if (!node.table) {
    const detail = node.kind === 'hidden' ? 'Not granted to you' : [sentence(node.kind), node.column].filter(Boolean).join(' · ');
    return h('.node.foreign', { title: node.name }, h('.line', h('span.name', node.name)), h('.line.small', h('span', detail)));
  }
  const href = link('table', node.table, { tab: 'lineage', column: node.column });
  return h(`a.node.layer-${node.kind}`, { href, title: [node.name, how].filter(Boolean).join('\n'), 'aria-current': node.side === 'root' && 'true' },
    h('.line', node.column ? h('span.name', node.column) : tableName(node.table)),
    h('.line.small', h('span', [node.column && node.table, how].filter(Boolean).join(' · ') || sentence(node.kind))));
}

export async function lineageTab(table, query) {
  const { nodes, edges } = await get(path`/lineage/${table.name}`, { column: query.column });
  const arriving = Map.groupBy(edges, (edge) => edge.to);
  const placed = arrange(nodes.map((node) => ({ ...node, column: undefined, node, inputs: (arriving.get(node.id) ?? []).map((edge) => edge.from) })));
  const onchange = (event) => go(link('table', table.name, { tab: 'lineage', column: event.target.value }));
  const column = select({ 'aria-label': 'Column to trace', onchange }, [['', 'The whole table'], ...table.columns.map(({ name }) => [name])], query.column);
  const hint = query.column ? 'Columns that only choose rows, in a filter or a join, are not shown.' : 'Choose a column to see where its values come from.';
  const queries = table.writers.filter((writer) => writer.sql).map((writer) => ['Query', h('pre', writer.sql)]);
  return card(null, h('.bar', column, h('span.muted', hint)), draw(placed, ({ node }) => nodeCard(node, arriving.get(node.id) ?? [])), queries.length > 0 && facts(...queries));
}
