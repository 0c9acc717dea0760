import { fill, h, link, svg } from './dom.js';
import { send } from './api.js';
import { ago, count, instant, sentence } from './format.js';

const statuses = {
  ok: ['Up to date', 'good'], running: ['Running', 'busy'], failed: ['Failed', 'bad'], invalid: ['Invalid', 'bad'],
  stale: ['Stale', 'warn'], skipped: ['Blocked', 'warn'], killed: ['Interrupted', 'warn'], canceled: ['Canceled', 'quiet'],
  behind: ['Behind', 'quiet'], waiting: ['Waiting', 'quiet'], new: ['Not run yet', 'quiet'], disabled: ['Disabled', 'quiet'],
  inherited: ['From the parent', 'quiet'], slow: ['Slow', 'warn'], unknown: ['Unknown', 'quiet'],
};

export const toneOf = (name) => statuses[name]?.[1] ?? 'quiet';
export const needsAttention = (name) => ['bad', 'warn'].includes(toneOf(name));
export const status = (name, label) => h(`span.status.${toneOf(name)}`, label ?? statuses[name]?.[0] ?? sentence(name));
export const tag = (text, tone = 'quiet') => h(`span.tag.${tone}`, text);
export const actionTag = (action) => tag(action, { fail: 'bad', quarantine: 'warn' }[action]);
export const none = (text = '—') => h('span.muted', text);
export const when = (time, never = 'never') => (time ? h('time', { datetime: time, title: instant(time) }, ago(time)) : none(never));

// tableName sets the layer back, so that the eye finds the name.
export function tableName(name) {
  const dot = name.indexOf('.') + 1;
  return h('span.name', dot > 0 && h('span.muted', name.slice(0, dot)), name.slice(dot));
}

export const tableLink = (name, parameters) => h('a.plain', { href: link('table', name, parameters) }, tableName(name));

export function heading(title, subtitle, ...actions) {
  return h('header.heading', h('div', h('h1', title), subtitle && h('p.muted', subtitle)), h('.actions', actions));
}

export const card = (title, ...content) => h('section.card', title && h('h2', title), content);
export const empty = (title, text, ...actions) => h('.empty', h('h3', title), text && h('p', text), actions.some(Boolean) && h('.actions', actions));

export function notice(tone, title, text, ...actions) {
  return h(`.notice.${tone}`, { role: tone === 'bad' && 'alert' }, h('div', h('strong', title), text && h('p', text)), actions);
}

export const outOfDate = (failure) => notice('warn', 'This view is out of date', sentence(failure.message));

export function stats(...items) {
  return h('dl.stats', items.filter(Boolean).map(([label, value, tone]) => h('div', h('dt', label), h(`dd${tone ? `.${tone}` : ''}`, value))));
}

export function facts(...items) {
  return h('dl.facts', items.filter((item) => item?.[1]).map(([label, value]) => [h('dt', label), h('dd', value)]));
}

// listing shows items a page at a time. A column is [heading, item => cell, class].
export function listing(columns, items, pageSize = 50) {
  const body = h('tbody');
  const more = h('button.more', { type: 'button', onclick: extend });
  function extend() {
    const shown = body.children.length;
    body.append(...items.slice(shown, shown + pageSize).map((item) => h('tr', columns.map(([title, cell, kind]) => h('td', { class: kind, 'data-label': typeof title === 'string' && title }, cell(item))))));
    more.hidden = body.children.length === items.length;
    more.textContent = `Show more (${count(items.length - body.children.length)} left)`;
  }
  extend();
  const head = h('thead', h('tr', columns.map(([title, , kind]) => h('th', { class: kind, scope: 'col' }, title))));
  return [h('.scroll', { tabindex: 0 }, h('table', head, body)), more];
}

export const value = (text) => (text === null ? h('span.null', 'NULL') : h('span.value', { title: text.length > 30 && text }, text));

// choices are links of which one is current. An option is [label, address, isCurrent].
export function choices(kind, label, options) {
  return h(`nav.${kind}`, { 'aria-label': label }, options.map(([text, href, current]) => h('a', { href, 'aria-current': current && 'page' }, text)));
}

// select takes options as [value, label].
export function select(attributes, options, chosen) {
  return h('select', attributes, options.map(([key, label]) => h('option', { value: key, selected: key === chosen }, label ?? key)));
}

// finder asks for a value to look for, in one column or in all.
export function finder(columns, query, find) {
  const column = select({ 'aria-label': 'Column' }, [['', 'Any column'], ...columns.map((name) => [name])], query.column);
  const text = h('input', { type: 'search', name: 'value', value: query.value, placeholder: 'equals…', 'aria-label': 'Value to find' });
  const onsubmit = (event) => {
    event.preventDefault();
    find({ column: text.value && column.value, value: text.value });
  };
  return h('form.finder', { onsubmit }, column, text, h('button', 'Find'));
}

// bars draws a small history, with the newest at the right. Histories that are compared share the value of a full bar.
export function bars(points, measure, describe, tone, most = Math.max(...points.map(measure))) {
  const [width, height] = [180, 26];
  const slots = Math.max(points.length, 15);
  const step = width / slots;
  const label = points.length ? `Latest: ${describe(points.at(-1))}` : 'No runs';
  return svg('svg', { class: `bars ${tone}`, width, height: height + 2, role: 'img', 'aria-label': label },
    svg('rect', { class: 'axis', y: height + 1, width, height: 1 }),
    points.map((point, i) => {
      const size = Math.max(2, (height * measure(point)) / (most || 1));
      const shape = { class: measure(point) ? null : 'zero', x: (slots - points.length + i) * step + 1, y: height - size, width: step - 2, height: size, rx: 1 };
      return svg('rect', shape, svg('title', {}, `${instant(point.time)}: ${describe(point)}`));
    }));
}

export function toast(text, tone = 'quiet') {
  const element = h(`.toast.${tone}`, { onclick: () => element.remove() }, text);
  fill(document.getElementById('toasts'), element);
  setTimeout(() => element.remove(), tone === 'bad' ? 15_000 : 6000);
}

// action is a button that waits for its work, and reports its failure.
export function action(selector, label, work) {
  const button = h(selector, { type: 'button' }, label);
  button.addEventListener('click', async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = 'true';
    try {
      await work();
    } catch (failure) {
      toast(sentence(failure.message), 'bad');
    }
    button.ariaBusy = null;
  });
  return button;
}

export async function run(streams, news = '') {
  await send('POST', '/runs', { streams });
  toast(`${news} A run is queued.`.trim());
  dispatchEvent(new Event('queued'));
}

// dialog shows content until it is closed, and gives the value that it was closed with.
export function dialog(kind, title, content) {
  const element = h(`dialog.${kind}`, { 'aria-label': title, closedby: 'any' });
  fill(element, h('h2', title), content((answer) => element.close(answer)));
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.addEventListener('close', () => {
      element.remove();
      resolve(element.returnValue);
    });
  });
}

export function confirm(title, text, verb) {
  return dialog('question', title, (close) => [
    h('p', text),
    h('.actions', h('button', { onclick: () => close('') }, 'Cancel'), h('button.danger', { onclick: () => close('yes') }, verb)),
  ]);
}
