import { fill, h } from '../dom.js';
import { every, path, send, watcher } from '../api.js';
import { count } from '../format.js';
import { action, actionTag, card, confirm, listing, none, outOfDate, tableLink, tag, toast, when } from '../widgets.js';

const tones = { passed: 'good', failed: 'bad', accepted: 'warn' };

// A batch passes only if every check that holds it is accepted at once.
async function accept(holding) {
  const [{ table }, names] = [holding[0], holding.map((check) => check.name).join(', ')];
  const text = `The held batch goes into ${table} although it fails ${names}. This holds once, and is recorded under your name.`;
  if (!await confirm('Let this batch through?', text, 'Accept the batch')) return;
  await send('POST', path`/tables/${table}/accept`, { checks: Object.fromEntries(holding.map((check) => [check.name, check.offending])) });
  toast('Accepted. A run is queued.');
}

function checkList(checks) {
  const holdingWith = (check) => checks.filter((other) => other.holds && other.table === check.table && other.stream === check.stream);
  return listing([
    ['Check', (check) => [h('div.name', check.name), check.detail && h('pre', check.detail)], 'prose'],
    ['Table', (check) => tableLink(check.table)], ['Action', (check) => actionTag(check.action)],
    ['Latest', (check) => [
      check.status ? tag(check.holds ? 'holds a batch' : check.status, tones[check.status]) : none('Not judged yet'),
      check.accepted_by && h('div.muted.small', `by ${check.accepted_by}`),
    ], 'tight'],
    ['Offending', (check) => (check.offending ? count(check.offending) : none('0')), 'number'], ['When', (check) => when(check.time), 'tight'],
    ['', (check) => check.may_accept && action('button', 'Accept…', () => accept(holdingWith(check))), 'tight'],
  ], checks.toSorted((a, b) => b.holds - a.holds), 15);
}

// checksCard follows the checks while the page is open. It is empty if there are none.
export async function checksCard(signal) {
  const [poll, connection, element] = [watcher('/checks'), h('.contents'), h('.contents')];
  const show = (answer) => answer && fill(element, answer.checks.length > 0 && card(['Checks', h('span.muted', 'Each judges a whole table, before a batch is published.')], checkList(answer.checks)));
  show(await poll());
  every(() => 2000, signal, () => poll().then(show).then(() => fill(connection), (failure) => fill(connection, outOfDate(failure))));
  return [connection, element];
}
