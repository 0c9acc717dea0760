import { h, link } from '../dom.js';
import { get } from '../api.js';
import { count, duration, percent, plural, sum } from '../format.js';
import { actionTag, bars, card, choices, empty, heading, listing, needsAttention, none, stats, status, tableLink, when } from '../widgets.js';
import { checksCard } from './checks.js';

const periods = [['24 hours', '24'], ['7 days', '168'], ['30 days', '720']];
const reasons = {
  malformed: 'the record could not be parsed', expression_error: 'an expression could not be computed', null_key: 'a key is NULL',
  null_sequence: 'the sequence is NULL', too_late: 'later events of its key had expired',
};
const rate = (point) => (point.failed ?? 0) / point.checked;
const usualSeconds = (point) => (point.seconds ?? 0) / point.runs;

function failedRows(rule) {
  if (!rule.total.failed) return none('0');
  if (rule.action !== 'quarantine' || !rule.quarantine) return count(rule.total.failed);
  return h('a', { href: link('quarantine', rule.quarantine, { rule: rule.name }) }, count(rule.total.failed));
}

function ruleList(rules) {
  const describe = (point) => `${percent(point.failed, point.checked)} of ${plural(point.checked, 'row')} failed`;
  const highest = rules.reduce((most, rule) => Math.max(most, ...rule.points.map(rate)), 0);
  const meaning = (rule) => (rule.built_in ? h('span.muted.small', reasons[rule.name]) : h('code.muted.small', rule.expr ?? 'no longer declared'));
  return listing([
    ['Rule', (rule) => [h('div.name', rule.name), meaning(rule)], 'condition'],
    ['Table', (rule) => tableLink(rule.table)], ['Action', (rule) => actionTag(rule.action)],
    [`Failure rate by run, 0 to ${percent(highest, 1)}`, (rule) => bars(rule.points, rate, describe, rule.action === 'fail' ? 'bad' : 'warn', highest), 'tight'],
    ['Latest', (rule) => percent(rule.points.at(-1).failed, rule.points.at(-1).checked), 'number'],
    ['Overall', (rule) => percent(rule.total.failed, rule.total.checked), 'number'],
    ['Failed', failedRows, 'number'], ['Checked', (rule) => count(rule.total.checked), 'number'],
  ], rules, 15);
}

function rescuedList(tables) {
  return listing([
    ['Table', (table) => tableLink(table.name, { tab: 'runs' })],
    ['Rows by run', (table) => bars(table.points, (point) => point.rescued ?? 0, (point) => plural(point.rescued ?? 0, 'row'), 'warn'), 'tight'],
    ['Rows', (table) => count(table.total.rescued), 'number'],
  ], tables, 10);
}

function tableList(tables) {
  const rank = (table) => (needsAttention(table.status) ? 0 : 1);
  return listing([
    ['Table', (table) => tableLink(table.name, { tab: 'runs' })], ['Status', (table) => status(table.status)],
    ['Last new data', (table) => when(table.last_data)], ['Expected within', (table) => table.freshness ?? none()],
    ['Duration by run', (table) => bars(table.points, usualSeconds, (point) => duration(usualSeconds(point)), 'busy'), 'tight'],
    ['Latest', (table) => (table.points.length > 0 ? duration(usualSeconds(table.points.at(-1))) : none()), 'number'],
    ['Runs', (table) => count(table.total.runs), 'number'],
    ['Failed', (table) => (table.failed_runs ? h('span.bad', count(table.failed_runs)) : none('0')), 'number'],
  ], tables.toSorted((a, b) => rank(a) - rank(b)), 15);
}

export async function qualityPage({ signal, query: { hours = '168' } }) {
  const { rules, tables } = await get('/quality', { hours });
  const top = heading('Quality', 'How each rule and each table has fared.',
    choices('segments', 'Period', periods.map(([label, one]) => [label, link('quality', '', { hours: one }), one === hours])));
  if (tables.length === 0) return [top, card(null, empty('Nothing to measure yet', 'Failure rates, freshness and durations appear once a stream has run.'))];
  // Values are rescued on the way into bronze; silver would count the same rows again.
  const rescued = tables.filter((table) => table.total.rescued > 0 && table.layer === 'bronze').sort((a, b) => b.total.rescued - a.total.rescued);
  // A view without rules only repeats rows that were counted before it.
  const ruled = new Set(rules.map((rule) => rule.table));
  const judged = tables.filter((table) => !table.refined && (['bronze', 'silver'].includes(table.layer) || ruled.has(table.name)));
  const [read, rejected] = [sum(judged, (table) => table.total.checked), sum(judged, (table) => table.total.failed)];
  const failing = rules.filter((rule) => rule.points.at(-1).failed > 0).length;
  const [stale, failedRuns] = [tables.filter((table) => table.status === 'stale').length, sum(tables, (table) => table.failed_runs)];
  return [
    top,
    stats(
      ['Rows quarantined or dropped', read > 0 ? `${count(rejected)} of ${count(read)} (${percent(rejected, read)})` : none(), rejected && 'warn'],
      ['Rules failed in their latest run', `${count(failing)} of ${count(rules.length)}`],
      ['Rows with rescued values', count(sum(rescued, (table) => table.total.rescued)), rescued.length && 'warn'],
      ['Stale tables', count(stale), stale && 'warn'], ['Failed runs', count(failedRuns), failedRuns && 'bad'],
    ),
    await checksCard(signal),
    card('Rules', rules.length > 0 ? ruleList(rules) : empty('No rule has checked a row in this period', 'Add rules from a table’s page, with Edit rules.')),
    rescued.length > 0 && card(['Rescued values', h('span.muted', 'They did not fit their column, and are kept in _rescued_data.')], rescuedList(rescued)),
    card('Freshness and duration', tableList(tables)),
  ];
}
