import { fill, go, h, link } from '../dom.js';
import { every, get, path, watcher } from '../api.js';
import { bytes, count, duration, instant, plural, sentence } from '../format.js';
import {
  action, actionTag, card, choices, empty, facts, heading, listing, needsAttention, none, notice, outOfDate, run, stats, status, tableLink, tableName, tag, toneOf, when,
} from '../widgets.js';
import { conflictNotice } from './conflicts.js';
import { eventList } from './events.js';
import { lineageTab } from './lineage.js';
import { loadsTab } from './loads.js';
import { changeList } from './plan.js';
import { rowsTab } from './rows.js';

const code = (text) => text && h('pre', text);

function writerCard(table, writer) {
  const reads = writer.reads.map((name) => h('div', table.layer === 'bronze' || name === '(hidden)' ? name : tableLink(name)));
  return card(table.writers.length > 1 ? `From ${writer.stream}` : 'About', facts(
    ['Stream', writer.stream], ['Updates', sentence(writer.updates)], ['Reads', reads.length > 0 && reads], ['Writes to', writer.target],
    ['Schedule', writer.schedule], ['Freshness', table.freshness], ['Owner', table.owner], ['Pipeline', table.pipeline],
    ['Tags', table.tags.length > 0 && table.tags.map((name) => tag(name))], ['Partitions', table.partition_by?.join(', ')],
    ['Filter', code(writer.filter)], ['Columns', code(writer.columns?.join(',\n'))], ['Query', code(writer.sql)],
    ['Location', table.location && h('code', table.location)],
  ));
}

function overviewTab(table) {
  const rules = table.writers.flatMap((writer) => writer.expectations);
  const columns = listing([
    ['Name', (column) => [h('a.plain', { href: link('table', table.name, { tab: 'lineage', column: column.name }), title: 'Trace this column' }, column.name), column.key && tag('key')], 'tight'],
    ['Type', (column) => h('code.muted', column.type)],
    table.columns.some((column) => column.comment || column.meta) && ['Comment', (column) => column.comment ?? (column.meta && none('Added by ingest'))],
  ].filter(Boolean), table.columns, 200);
  return h('.split',
    h('.stack',
      card('Columns', table.columns.length > 0 ? columns : empty('No columns yet', 'They appear with the first data.')),
      rules.length > 0 && card('Rules', listing([
        ['Name', (rule) => rule.name], ['A row must meet', (rule) => h('code', rule.expr), 'condition'], ['Or else', (rule) => actionTag(rule.action)],
      ], rules))),
    h('.stack', table.writers.map((writer) => writerCard(table, writer))));
}

async function runsTab(table, query) {
  const [limit, offset] = [50, Number(query.offset) || 0];
  const troubles = { table: table.name, level: 'warning' };
  const [{ runs, more }, { events }] = await Promise.all([get(path`/tables/${table.name}/runs`, { limit, offset }), get('/events', { ...troubles, limit })]);
  const from = (start, label) => h('a.button', { href: link('table', table.name, { tab: 'runs', offset: start }) }, label);
  const pager = (more || offset > 0) && h('.bar.foot', h('span.muted', `Runs ${count(offset + 1)}–${count(offset + runs.length)}, newest first`),
    h('.actions', offset > 0 && from(Math.max(0, offset - limit), 'Newer runs'), more && from(offset + limit, 'Older runs')));
  const counts = ['read', 'written', 'quarantined', 'dropped', 'filtered', 'rescued'].map((name) => [sentence(name), (one) => (one[name] ? count(one[name]) : none('0')), 'number']);
  const list = listing([
    ['Started', (one) => when(one.started_at), 'tight'], ['Outcome', (one) => status(one.status, one.status === 'ok' ? 'Done' : null), 'tight'],
    ['How', (one) => h('span', { title: one.reason }, one.technique ?? none())], ...counts, ['Took', (one) => duration(one.seconds), 'number'],
  ], runs, more || offset > 0 ? limit : 15);
  return [
    card('Runs', runs.length > 0 ? [list, pager] : empty('No runs yet', 'A run is listed when it has something to do, or fails.')),
    card('Errors and warnings', events.length > 0 ? eventList(events, false) : empty('No errors or warnings'),
      events.length === limit && h('a.more', { href: link('events', '', { ...troubles, before: events.at(-1).id }) }, 'Older errors and warnings')),
  ];
}

async function historyTab(table) {
  const histories = await Promise.all(table.writers.map(({ stream }) => get(path`/streams/${stream}/history`).catch(() => ({ revisions: [] }))));
  const schema = listing([
    ['Version', (change) => count(change.version), 'tight'], ['When', (change) => (change.time ? instant(change.time) : none()), 'tight'],
    ['Change', (change) => change.changes.map((text) => h('div', sentence(text)))],
  ], table.schema_history.toReversed());
  return [
    card('Schema', table.schema_history.length > 0 ? schema : empty('No stored schema')),
    histories.map(({ revisions }, i) => revisions.length > 0 && card(`Definition of ${table.writers[i].stream}`, listing([
      ['Version', (revision) => count(revision.version), 'tight'], ['When', (revision) => instant(revision.at), 'tight'], ['Who', (revision) => revision.actor, 'tight'],
      ['Change', (revision) => (revision.action === 'update' ? changeList(revision.changes) : { insert: 'Created', delete: 'Deleted' }[revision.action])],
    ], revisions, 15))),
  ];
}

const tabs = new Map([['overview', overviewTab], ['rows', rowsTab], ['lineage', lineageTab], ['loads', loadsTab], ['runs', runsTab], ['history', historyTab]]);

// standing is the top of the page, which follows the table. A failure says why its state is not known now.
function standing(table, failure) {
  const writer = table.writers.find((one) => needsAttention(one.status)) ?? table.writers[0];
  return [
    heading([tableName(table.name), writer.status && status(failure ? 'unknown' : writer.status)], table.comment, table.role !== 'viewer' && [
      h('a.button', { href: link('edit', writer.stream) }, table.layer === 'silver' ? 'Edit rules' : 'Edit stream'),
      writer.status !== 'disabled' && action('button.primary', 'Run now', () => run(table.writers.filter((one) => one.status !== 'disabled').map((one) => one.stream))),
    ]),
    failure && outOfDate(failure),
    conflictNotice(table.conflicts),
    table.problem && notice('bad', 'The table cannot be read', table.problem),
    table.writers.filter((one) => needsAttention(one.status) && one.detail).map((one) => notice(toneOf(one.status), {
      failed: `The last run of ${one.stream} failed`, invalid: `${one.stream} is invalid`, stale: 'The data is stale',
      slow: `${one.stream} takes too long`, skipped: `${one.stream} is blocked`,
    }[one.status] ?? 'The last run did not finish', one.detail)),
    table.stored && stats(
      ['Rows', count(table.rows)], ['Size', bytes(table.bytes)], ['Last new data', when(table.last_data)], ['Last run', when(writer.last_run)],
      table.quarantine && ['In quarantine', table.quarantined ? h('a.plain', { href: link('quarantine', table.quarantine) }, count(table.quarantined)) : '0', table.quarantined && 'warn'],
    ),
  ];
}

export async function tablePage({ name, query, signal, reload }) {
  const poll = watcher(path`/tables/${name}`);
  let table = await poll();
  const names = [...tabs.keys()].filter((tab) => tab !== 'loads' || ['bronze', 'silver'].includes(table.layer)).filter((tab) => tab !== 'rows' || table.layer !== 'sink');
  const tab = names.includes(query.tab) ? query.tab : 'overview';
  const top = h('.contents', standing(table));

  // The tab follows only a run that was asked for here, or is under way, so that it is not pulled from under a reader.
  let followUntil = table.writers.some((one) => one.status === 'running') ? Date.now() + 60_000 : 0;
  addEventListener('queued', () => { followUntil = Date.now() + 60_000; }, { signal });
  every(() => (Date.now() < followUntil ? 1000 : 2000), signal, async () => {
    let next;
    let failure;
    try {
      next = await poll();
    } catch (caught) {
      failure = caught;
    }
    table = next ?? table;
    const fresh = h('div', standing(table, failure));
    if (next && Date.now() < followUntil && !signal.aborted) reload();
    else if (fresh.textContent !== top.textContent) fill(top, [...fresh.childNodes]);
  });

  return [
    top,
    choices('tabs', 'About this table', names.map((one) => [sentence(one), link('table', table.name, { tab: one }), one === tab])),
    await Promise.resolve(tabs.get(tab)(table, query)).catch((failure) => notice('bad', 'This could not be loaded', sentence(failure.message))),
  ];
}
