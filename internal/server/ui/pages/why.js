import { go, h, link } from '../dom.js';
import { get, path } from '../api.js';
import { sentence } from '../format.js';
import { card, empty, listing, none, notice, tableLink, tag } from '../widgets.js';

const fates = {
  present: ['Present', 'good'], pending: ['Not yet processed', 'busy'], held: ['Held', 'bad'], malformed: ['Malformed', 'bad'], quarantined: ['Quarantined', 'warn'],
};

const isNumeric = (column) => /^(\w*INT\w*|DECIMAL|DOUBLE|FLOAT)\b/.test(column.type);
const isNumber = (text) => /^-?\d+(\.\d+)?$/.test(text);

function equals(column, text) {
  const name = /^(id|[a-z]\w*_\w+)$/i.test(column.name) ? column.name : `"${column.name.replaceAll('"', '""')}"`;
  return `${column.type === 'VARCHAR' ? `trim(${name})` : name} = ${isNumeric(column) && isNumber(text) ? text : `'${text.replaceAll("'", "''")}'`}`;
}

// conditionFor turns a search into a condition. One in any column is taken to be for a part of the key, or else for the first column
// that can hold it, since another record may have that value elsewhere.
export function conditionFor(table, { column, value = '' }) {
  const text = value.trim();
  const canHold = (one) => one.type === 'VARCHAR' || (isNumeric(one) ? isNumber(text) : /^(DATE|TIMESTAMP)/.test(one.type) && /^\d{4}-\d/.test(text));
  const able = table.columns.filter((one) => !one.meta && canHold(one));
  const choices = [table.columns.filter((one) => one.name === column), able.filter((one) => one.key), able.slice(0, 1)];
  return text ? choices.find((columns) => columns.length > 0)?.map((one) => equals(one, text)).join(' OR ') ?? '' : '';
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
    ], 'prose'],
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
