import { go, h, link } from '../dom.js';
import { get, path } from '../api.js';
import { sentence } from '../format.js';
import { card, empty, listing, none, notice, tableLink, tag } from '../widgets.js';

const fates = {
  present: ['Present', 'good'], pending: ['Not yet processed', 'busy'], held: ['Held', 'bad'], malformed: ['Malformed', 'bad'], quarantined: ['Quarantined', 'warn'],
};

// conditionFor turns a search into a condition. One in any column is taken to be for the key, since another record may have that value elsewhere.
export function conditionFor(table, { column, value = '' }) {
  const own = table.columns.filter((one) => !one.meta);
  const sought = table.columns.find((one) => one.name === column) ?? own.find((one) => one.key) ?? own[0];
  const text = value.trim();
  if (!sought || !text) return '';
  const name = /^(id|[a-z]\w*_\w+)$/i.test(sought.name) ? sought.name : `"${sought.name.replaceAll('"', '""')}"`;
  const isNumber = /^(\w*INT\w*|DECIMAL|DOUBLE|FLOAT)\b/.test(sought.type) && /^-?\d+(\.\d+)?$/.test(text);
  return `${sought.type === 'VARCHAR' ? `trim(${name})` : name} = ${isNumber ? text : `'${text.replaceAll("'", "''")}'`}`;
}

const place = (record) => (record.offset ? `${record.topic}, partition ${record.partition}, offset ${record.offset}` : record.file);
const recordView = (record) => [place(record) && h('div', place(record)), record.text && h('code.muted.small', record.text.split(/(?<=,)/).map((piece) => [piece, h('wbr')]))];

function fateList(answer) {
  return listing([
    ['Fate', (one) => tag(...fates[one.fate] ?? [sentence(one.fate)]), 'tight'],
    answer.records.some((one) => one.table !== answer.table) && ['At', (one) => tableLink(one.table), 'tight'],
    ['Why', (one) => [
      h('div', sentence(one.detail)),
      one.other && [h('div.muted', 'The other record:'), recordView(one.other)],
      one.quarantine_id && h('a', { href: link('quarantine', one.quarantine, { column: '_id', value: one.quarantine_id }) }, 'Look in the quarantine'),
    ]],
    ['Record', (one) => (place(one) || one.text ? recordView(one) : none())],
  ].filter(Boolean), answer.records);
}

async function answerView(table, where) {
  const answer = await get(path`/tables/${table.name}/why`, { where, limit: 200 });
  return [
    answer.records.length > 0 ? fateList(answer) : empty('No such record was found'),
    answer.more && h('p.muted', 'Older records match too. Narrow the condition to see them.'),
    answer.notes.map((note) => notice('warn', 'Note', sentence(note))),
  ];
}

export async function whyCard(table, where) {
  const example = `${table.columns[0]?.name ?? 'id'} = 141`;
  const condition = h('input', { type: 'search', name: 'where', value: where, required: true, placeholder: example, 'aria-label': 'Condition', style: { flex: '1' } });
  const onsubmit = (event) => {
    event.preventDefault();
    go(link('table', table.name, { tab: 'rows', where: condition.value }));
  };
  return card(['Why is a row missing?', h('span.muted', 'Each record that meets a SQL condition, and what became of it.')],
    h('form.bar', { onsubmit }, condition, h('button', 'Explain')),
    where && await answerView(table, where).catch((failure) => notice('bad', 'This cannot be answered', sentence(failure.message))));
}
