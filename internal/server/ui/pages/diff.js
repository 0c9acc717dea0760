import { fill, h } from '../dom.js';
import { path, send } from '../api.js';
import { count, plural, sentence } from '../format.js';
import { action, notice, tableName } from '../widgets.js';

const cells = (...rows) => rows.flatMap((row) => Object.entries(row ?? {})).map(([name, value]) => `${name}: ${value ?? 'NULL'}`).join(', ');

function columnNews(column) {
  if (!column.before || !column.after) return column.after ? 'is added' : 'is removed';
  return [column.before !== column.after && `goes from ${column.before} to ${column.after}`, column.changed > 0 && `differs in ${plural(column.changed, 'row')}`].filter(Boolean).join(', and ');
}

function tableDiff(table) {
  return h('.tried',
    h('div', tableName(table.table)),
    h('p', `${count(table.added)} added, ${count(table.removed)} removed, ${count(table.changed)} changed: from ${count(table.rows_before)} to ${plural(table.rows_after, 'row')}.`),
    !table.new && (table.columns ?? []).map((column) => h('p.muted', `The column ${column.name} ${columnNews(column)}.`)),
    h('dl.changes', (table.examples ?? []).map((example) => [h('dt', example.change), h('dd',
      example.change !== 'added' && h('del', cells(example.key, example.before)), example.change !== 'removed' && h('ins', cells(example.key, example.after)))])),
    (table.notes ?? []).map((note) => h('p.muted', sentence(note))));
}

function diffView(diff) {
  const gaps = [...diff.not_compared, ...diff.not_tried];
  return [
    gaps.map((text) => notice('warn', 'Not compared', sentence(text))),
    diff.diff.length + gaps.length + diff.hidden_tables === 0 && h('p', 'No stored row would differ.'),
    diff.diff.map(tableDiff),
    diff.hidden_tables > 0 && h('p.muted', `Rows also differ in ${plural(diff.hidden_tables, 'table')} not granted to you.`),
  ];
}

// diffSection builds the tables only when it is asked to, since that costs as much as a full refresh.
export function diffSection(name, fields) {
  const body = h('div');
  const compare = async () => fill(body, diffView(await send('POST', path`/streams/${name}/diff`, { fields })));
  fill(body, action('button', 'Compare the rows', compare));
  return h('section', h('h3', 'Stored rows'), h('p.muted', 'How the tables would differ after a full refresh. A plain run applies most edits to new rows only.'), body);
}
