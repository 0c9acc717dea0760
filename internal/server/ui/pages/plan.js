import { h } from '../dom.js';
import { count, percent, plural, sentence } from '../format.js';
import { actionTag, notice, tableName, tag } from '../widgets.js';

const costs = {
  cosmetic: ['No data changes', 'quiet'], new_rows: ['Applies to new rows', 'busy'], recompute: ['Recomputes a view', 'warn'], full_refresh: ['Needs a full refresh', 'bad'],
};

const isRule = (item) => typeof item?.expr === 'string';
const spell = (item) => {
  if (isRule(item)) return `${item.name}: ${item.expr} (${item.action ?? 'warn'})`;
  return typeof item === 'string' ? item : JSON.stringify(item);
};
export const linesOf = (written) => [written ?? []].flat().map(spell);

// changeList shows, for each field, the lines that go and the lines that come.
export function changeList(changes) {
  return h('dl.changes', changes.map((change) => {
    let [old, next] = [linesOf(change.old), linesOf(change.new)];
    const [gone, come] = [old.filter((line) => !next.includes(line)), next.filter((line) => !old.includes(line))];
    if (gone.length + come.length > 0) [old, next] = [gone, come];
    return [h('dt', change.field), h('dd', old.map((line) => h('del', line)), next.map((line) => h('ins', line)))];
  }));
}

export const problemList = (problems) => problems.map((problem) => notice('bad', [problem.stream, problem.field].filter(Boolean).join(': ') || 'Problem', sentence(problem.message)));

function effect(table) {
  if (table.action === 'leave') return 'is no longer written; its rows are kept';
  if (table.action === 'create') return table.input_rows ? `is new, from ${plural(table.input_rows, 'row')}` : 'is new';
  if (table.kind === 'deliver') return table.class === 'full_refresh' ? `stops until its ${plural(table.input_rows, 'row')} are sent again` : 'delivers as rows arrive';
  if (table.class === 'full_refresh') return `stops until its ${plural(table.rows, 'row')} are rebuilt`;
  if (table.class === 'recompute') return `recomputes its ${plural(table.rows, 'row')}`;
  return table.action === 'follow' ? 'follows as rows arrive' : `keeps its ${plural(table.rows, 'row')}`;
}

function tried(rule) {
  const verb = { warn: 'warn of', fail: 'fail on' }[rule.action] ?? 'reject';
  return h('.tried',
    h('div', h('span.name', rule.name), actionTag(rule.action)),
    rule.checked > 0 && h('p', `Would ${verb} `, h('strong', count(rule.failed)), ` of ${plural(rule.checked, 'row')} in ${rule.source} (${percent(rule.failed, rule.checked)}).`),
    rule.note && h('p.muted', sentence(rule.note)),
    rule.examples.map((example) => h('pre', example.split(/(?<=,)/).map((piece) => [piece, h('wbr')]))));
}

export function planView(plan) {
  const section = (title, ...content) => h('section', h('h3', title), content);
  const effects = (tables) => h('ul', tables.map((table) => h('li', tableName(table.name), ' ', h('span.muted', effect(table)))));
  const [firstTable, columns] = Object.entries(plan.columns).at(0) ?? [];
  const reread = plan.tables.some((table) => table.kind === 'load' && table.class === 'full_refresh');
  if (plan.problems.length > 0) return problemList(plan.problems);
  return [
    plan.warnings.map((warning) => notice('warn', warning.field ?? 'Warning', sentence(warning.message))),
    plan.action !== 'insert' && section(['Changes', tag(...costs[plan.class])], changeList(plan.fields)),
    plan.class === 'full_refresh' && plan.action !== 'insert' && notice('warn', 'The stream will stop', `It runs again after: ingest sync --full-refresh ${reread ? '--reread ' : ''}${plan.name}`),
    plan.tables.length > 0 && section('Tables', effects(plan.tables)),
    plan.action === 'insert' && columns && section(`Columns of ${firstTable}`, h('ul.columns', columns.map((column) => h('li', column.name, ' ', h('code.muted', column.type))))),
    plan.filters && section('Filter', plan.filters.map((filter) => (filter.note ? h('p.muted', sentence(filter.note))
      : h('p', 'Would remove ', h('strong', count(filter.removed)), ` of ${plural(filter.checked, 'row')} in ${filter.source} (${percent(filter.removed, filter.checked)}).`)))),
    plan.rules.length > 0 && section('Rules', plan.rules.map(tried)),
    plan.downstream.length > 0 && section('Downstream', effects(plan.downstream)),
    plan.hidden_tables > 0 && h('p.muted', `It also affects ${plural(plan.hidden_tables, 'table')} not granted to you.`),
  ];
}
