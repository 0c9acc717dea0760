import { go, h, link, withQuery } from '../dom.js';
import { download, get, path, send } from '../api.js';
import { count, plural } from '../format.js';
import { action, card, choices, confirm, dialog, empty, facts, finder, heading, listing, tableLink, tableName, tag, toast, value, when } from '../widgets.js';

const pageSize = 50;
const origins = { _source_file: 'File', _topic: 'Topic', _partition: 'Partition', _offset: 'Offset', _key: 'Key', _timestamp: 'Sent', _headers: 'Headers', _ingested_at: 'Arrived' };
const explanations = ['_id', '_failed_rules', '_error', '_raw', '_rescued_data'];
const isData = (name) => !Object.hasOwn(origins, name) && !explanations.includes(name);
const reasons = (row) => JSON.parse(row.get('_failed_rules') ?? '[]').map((name) => tag(name, 'warn'));

async function listPage() {
  const { quarantines } = await get('/quarantine');
  return [
    heading('Quarantine', 'Rows that a rule held back. None is lost: fix the rule and replay them, or discard them.'),
    card(null, quarantines.length === 0 ? empty('Nothing is in quarantine', 'Rows that fail a quarantine rule, or cannot be parsed, will wait here.') : listing([
      ['Quarantine', (one) => h('a.plain', { href: link('quarantine', one.name) }, tableName(one.name))],
      ['Guards', (one) => one.table && tableLink(one.table)], ['Last change', (one) => when(one.last_data)], ['Rows', (one) => count(one.rows), 'number'],
      ['', (one) => h('a.button', { href: link('quarantine', one.name) }, 'Review'), 'tight'],
    ], quarantines.sort((a, b) => b.rows - a.rows))),
  ];
}

function showRow(row) {
  const block = (name) => row.get(name) && h('pre', row.get(name));
  const origin = Object.entries(origins).filter(([name]) => row.get(name));
  dialog('drawer', 'Rejected row', (close) => [
    h('button.quiet.close', { onclick: () => close() }, 'Close'),
    h('h3', 'Why'), facts(['Failed', reasons(row)], ['Error', block('_error')], ['Raw text', block('_raw')], ['Rescued', block('_rescued_data')]),
    origin.length > 0 && [h('h3', 'Where it came from'), facts(...origin.map(([name, label]) => [label, value(row.get(name))]))],
    h('h3', 'As it arrived'), facts(...[...row].filter(([name]) => isData(name)).map(([name, text]) => [name, value(text)])),
  ]);
}

function placeOf(row) {
  if (row.get('_topic')) return `${row.get('_topic')}[${row.get('_partition')}] @${row.get('_offset')}`;
  return row.get('_source_file') ?? null;
}

function rowList(held, picked, onpick) {
  const rows = held.page.rows.map((cells) => new Map(held.page.columns.map((column, i) => [column.name, cells[i]])));
  const box = (row) => h('input', {
    type: 'checkbox', 'aria-label': `Select row ${row.get('_id')}`, checked: picked.has(row.get('_id')),
    onchange: (event) => onpick(event.target.checked ? picked.add(row.get('_id')) : picked.delete(row.get('_id'))),
  });
  return listing([
    held.may_discard && [h('span.unseen', 'Select'), box, 'tight'],
    [h('span.unseen', 'Details'), (row) => h('button.link', { onclick: () => showRow(row) }, 'View'), 'tight'],
    ['Failed', reasons, 'tight'],
    ...held.page.columns.filter(({ name }) => isData(name)).map(({ name, number }) => [name, (row) => value(row.get(name)), number ? 'number data' : 'data']),
    ['From', (row) => value(placeOf(row)), 'data'],
  ].filter(Boolean), rows, pageSize);
}

// Ticks last while the reader pages through one list. A rebuilt quarantine, whose ids are new, is another list.
let ticks = {};
function ticksOf(held, filter) {
  const list = JSON.stringify([held.name, held.shown?.split(':')[0], filter]);
  if (ticks.list !== list) ticks = { list, picked: new Set() };
  return ticks.picked;
}
addEventListener('hashchange', () => { if (!location.hash.startsWith('#/quarantine/')) ticks = {}; });

// controls act on the ticked rows, or else on all that matched when the page was drawn.
function controls(held, filter, picked, reload) {
  const address = (verb) => `${path`/quarantine/${held.name}`}/${verb}`;
  const rows = () => plural(picked.size || held.matching, 'row');
  const post = (verb, more) => send('POST', withQuery(address(verb), filter), { ...picked.size > 0 ? { ids: [...picked] } : { all: true }, shown: held.shown, ...more });
  const done = (text, outcome) => {
    toast([text, ...outcome.warnings ?? []].join(' '));
    picked.clear();
    reload();
  };
  async function replayRemoving(most) {
    try {
      const outcome = await post('replay', { max_removed: most });
      done(`Replayed ${plural(outcome.read, 'row')}: ${count(outcome.written)} passed, ${count(outcome.quarantined)} still failed, ${count(outcome.dropped + outcome.filtered)} dropped or filtered.`, outcome);
    } catch (failure) {
      if (!failure.removes) throw failure;
      const text = `Today’s filter or a drop rule would remove ${plural(failure.removes, 'row')}: they would leave the quarantine and not reach the table. Bronze keeps them.`;
      if (await confirm(`Remove ${plural(failure.removes, 'row')}?`, text, 'Replay and remove')) await replayRemoving(most + failure.removes);
    }
  }
  const replay = action('button.primary', '', () => replayRemoving(0));
  const discard = action('button', '', async () => {
    if (await confirm(`Discard ${rows()}?`, 'A discarded row leaves the quarantine and does not reach the table. Bronze keeps it, so a full refresh would judge it again.', 'Discard')) {
      const outcome = await post('discard');
      done(`Discarded ${plural(outcome.dropped, 'row')}.`, outcome);
    }
  });
  const save = action('button', '', () => download(address('csv'), { ...filter, shown: held.shown, ids: [...picked].join() }, `${held.name}.csv`));
  const untick = action('button.link', '', () => {
    picked.clear();
    reload();
  });
  const relabel = () => {
    replay.textContent = `Replay ${rows()}`;
    discard.textContent = `Discard ${rows()}`;
    save.textContent = picked.size > 0 ? `Download CSV of ${rows()}` : 'Download CSV';
    Object.assign(untick, { textContent: `Untick ${rows()}`, hidden: picked.size === 0 });
  };
  relabel();
  return { relabel, save, buttons: held.page.rows.length > 0 && [untick, held.may_discard && discard, held.may_replay && replay] };
}

async function rowsPage({ name, query, reload }) {
  const filter = { rule: query.rule, column: query.column, value: query.value };
  const offset = Number(query.offset) || 0;
  const held = await get(path`/quarantine/${name}`, { ...filter, offset, limit: pageSize });
  if (offset > 0 && held.page.rows.length === 0) return rowsPage({ name, query: { ...query, offset: 0 }, reload }); // the list has shrunk
  const here = (changes) => link('quarantine', held.name, { ...filter, ...changes });
  const picked = ticksOf(held, filter);
  const { buttons, save, relabel } = controls(held, filter, picked, reload);
  const top = heading(tableName(held.name), held.table && ['Rows held back from ', tableLink(held.table), '. A replay runs today’s rules over them.'],
    held.may_replay && h('a.button', { href: link('edit', held.streams[0]) }, 'Edit rules'),
    held.matching > 0 && save);
  if (held.rows === 0) return [top, card(null, empty('This quarantine is empty', 'Every row has passed, or has been dealt with.'))];
  const chips = [{ name: '', rows: held.rows }, ...held.rules].map((rule) => (
    [[rule.name || 'All', h('span.count', count(rule.rows))], here({ rule: rule.name }), rule.name === (query.rule ?? '')]));
  const last = offset + held.page.rows.length;
  return [
    top, choices('chips', 'Failed rule', chips),
    card(null,
      h('.bar', finder(held.page.columns.map((column) => column.name).filter(isData), query, (sought) => go(here(sought))), h('.actions', buttons)),
      held.page.rows.length === 0 ? empty('No row matches', null, h('a.button', { href: link('quarantine', held.name) }, 'Show all')) : [
        rowList(held, picked, relabel),
        h('.bar.foot', h('span.muted', `${count(offset + 1)}–${count(last)} of ${count(held.matching)}, newest first`), h('.actions',
          offset > 0 && h('a.button', { href: here({ offset: Math.max(0, offset - pageSize) }) }, 'Newer'),
          last < held.matching && h('a.button', { href: here({ offset: last }) }, 'Older'))),
      ]),
  ];
}

export const quarantinePage = (visit) => (visit.name ? rowsPage(visit) : listPage());
