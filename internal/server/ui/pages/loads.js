import { go, h, link } from '../dom.js';
import { get, path, send, session } from '../api.js';
import { count, instant, plural, sentence } from '../format.js';
import { action, card, dialog, empty, listing, none, notice, run, tableName, toast } from '../widgets.js';

async function retract(load) {
  const ask = (dry) => send('POST', path`/tables/${load.table}/retract`, { file: load.file, time: load.time, dry_run: dry });
  const tried = await ask(true);
  const what = plural(tried.records + tried.malformed, 'record');
  const number = (title, name) => [title, (effect) => (effect.table.startsWith('sink.') ? none() : count(effect[name])), 'number'];
  const isSure = await dialog('question', `Retract ${load.file || 'this batch'}?`, (close) => [
    h('p', `This takes ${what} out of ${load.table}, as if they had never arrived. It cannot be undone, and the same content is not loaded again.`),
    listing([
      ['Table', (effect) => [tableName(effect.table), effect.note && h('div.muted.small', sentence(effect.note))]],
      number('Rows now', 'rows_before'), number('Removed', 'removed'), number('Added', 'added'), number('Rows after', 'rows_after'),
    ], tried.tables ?? []),
    (tried.warnings ?? []).map((warning) => notice('warn', 'Warning', sentence(warning))),
    h('.actions', h('button', { onclick: () => close('') }, 'Cancel'), h('button.danger', { onclick: () => close('yes') }, `Retract ${what}`)),
  ]);
  if (!isSure) return;
  await ask(false);
  await run([load.stream], `Retracted ${what}.`).catch((failure) => toast(`Retracted ${what}, but no run is queued: ${failure.message}`, 'bad'));
  dispatchEvent(new Event('hashchange'));
}

function heldCard(table, held) {
  const streams = [...new Set(held.map((one) => one.stream))];
  return card(['Held back', h('span.muted', 'This stays in the source, and each run tries it again. Correct it, remove it, or change the stream as the message says.')],
    held.map((one) => notice('bad', one.stream, one.message)),
    table.role !== 'viewer' && h('.bar', h('.actions',
      streams.map((stream) => h('a.button', { href: link('edit', stream) }, `Edit ${stream}`)), action('button', 'Try again', () => run(streams)))));
}

export async function loadsTab(table, query) {
  const { loads, total, held } = await get(path`/tables/${table.name}/loads`, { file: query.file, limit: 1000 });
  const file = h('input', { type: 'search', name: 'file', value: query.file, placeholder: 'Part of a file’s name', 'aria-label': 'File' });
  const onsubmit = (event) => {
    event.preventDefault();
    go(link('table', table.name, { tab: 'loads', file: file.value.trim() }));
  };
  const list = listing([
    ['Loaded', (load) => instant(load.time), 'tight'], ['File', (load) => load.file || none('A batch'), 'prose'],
    ['Records', (load) => count(load.records), 'number'], ['Malformed', (load) => (load.malformed ? count(load.malformed) : none('0')), 'number'],
    session.me.role === 'admin' && ['', (load) => action('button.quiet', 'Retract…', () => retract(load)), 'tight'],
  ].filter(Boolean), loads);
  return [
    held.length > 0 && heldCard(table, held),
    card('Loads',
      h('.bar', h('form.finder', { onsubmit }, file, h('button', 'Find')), h('span.muted', total > loads.length ? `The newest ${count(loads.length)} of ${count(total)}` : plural(total, 'load'))),
      loads.length > 0 ? list : empty('No loads', 'They are listed for a bronze table that you may read, and for the table that is made from it.')),
  ];
}
