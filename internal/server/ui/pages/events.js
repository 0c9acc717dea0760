import { go, h, link } from '../dom.js';
import { get } from '../api.js';
import { sentence } from '../format.js';
import { card, choices, empty, heading, listing, none, select, status, tableLink, when } from '../widgets.js';

const pageSize = 100;
const levels = { info: 'new', warning: 'stale', error: 'failed' };

export function eventList(events, withTable) {
  return listing([
    ['When', (event) => when(event.time), 'tight'],
    ['Level', (event) => status(levels[event.level], sentence(event.level)), 'tight'],
    withTable && ['About', (event) => (event.target ? tableLink(event.target) : event.stream ?? none()), 'tight'],
    ['Message', (event) => event.message, 'message'],
  ].filter(Boolean), events, pageSize);
}

export async function eventsPage({ query }) {
  const { level = '', stream = '', table, before } = query;
  const [{ events }, graph] = await Promise.all([get('/events', { level, stream, table, before, limit: pageSize }), get('/graph')]);
  const here = (changes) => link('events', '', { level, stream, table, ...changes });
  const streams = [...new Set([...graph.nodes.flatMap((node) => node.streams), ...graph.invalid.map((row) => row.stream), stream])].filter(Boolean).sort();
  const onchange = (event) => go(here({ stream: event.target.value, table: '' }));
  const filters = [['All', ''], ['Warnings and errors', 'warning'], ['Errors', 'error']];
  return [
    heading('Events', table ? ['Only those of ', tableLink(table), '.'] : 'What ran, what went wrong, and who asked.',
      select({ name: 'stream', 'aria-label': 'Stream', onchange }, [['', 'All streams'], ...streams.map((name) => [name])], stream),
      choices('segments', 'Level', filters.map(([label, one]) => [label, here({ level: one }), one === level]))),
    card(null,
      events.length > 0 ? eventList(events, true) : empty(level ? 'Nothing has gone wrong' : 'No events yet', !level && 'Each run leaves its record here.'),
      events.length === pageSize && h('a.more', { href: here({ before: events.at(-1).id }) }, 'Older events')),
  ];
}
