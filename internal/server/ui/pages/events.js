import { h, link } from '../dom.js';
import { get } from '../api.js';
import { sentence } from '../format.js';
import { card, choices, empty, heading, listing, none, status, tableLink, when } from '../widgets.js';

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
  const { level = '', before } = query;
  const { events } = await get('/events', { level, before, limit: pageSize });
  const filters = [['All', ''], ['Warnings and errors', 'warning'], ['Errors', 'error']];
  return [
    heading('Events', 'What ran, what went wrong, and who asked.',
      choices('segments', 'Level', filters.map(([label, one]) => [label, link('events', '', { level: one }), one === level]))),
    card(null,
      events.length > 0 ? eventList(events, true) : empty(level ? 'Nothing has gone wrong' : 'No events yet', !level && 'Each run leaves its record here.'),
      events.length === pageSize && h('a.more', { href: link('events', '', { level, before: events.at(-1).id }) }, 'Older events')),
  ];
}
