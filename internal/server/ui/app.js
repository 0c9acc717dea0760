import { fill, go, h, link } from './dom.js';
import { get, session } from './api.js';
import { ago, sentence } from './format.js';
import { card, confirm, empty, notice, tag } from './widgets.js';
import { pipelinePage } from './pages/pipeline.js';
import { tablePage } from './pages/table.js';
import { qualityPage } from './pages/quality.js';
import { quarantinePage } from './pages/quarantine.js';
import { eventsPage } from './pages/events.js';
import { searchPage } from './pages/search.js';
import { editorPage } from './pages/editor.js';
import { conflictsPage } from './pages/conflicts.js';

// Each page, by the first step of its address, with its section in the top bar.
const pages = new Map([
  ['', [pipelinePage, 'pipeline']], ['table', [tablePage, 'pipeline']], ['edit', [editorPage, 'pipeline']], ['new', [editorPage, 'pipeline']],
  ['quality', [qualityPage, 'quality']], ['quarantine', [quarantinePage, 'quarantine']], ['events', [eventsPage, 'events']], ['search', [searchPage]],
  ['conflicts', [conflictsPage, 'pipeline']],
]);

const [main, nav, search, account] = ['page', 'nav', 'search', 'account'].map((id) => document.getElementById(id));
let visit = new AbortController();
// The page that is shown, if it holds an edit that would be lost: {address, hasEdits}.
let guarded = null;

function failurePage(failure) {
  const title = { 0: 'No connection', 403: 'Not allowed', 404: 'Not found' }[failure.status] ?? 'Something went wrong';
  const back = h('a.button', { href: '#/' }, 'Go to the pipeline');
  return card(null, empty(title, sentence(failure.message), [403, 404].includes(failure.status) ? back : h('button', { onclick: show }, 'Try again')));
}

async function content(signal) {
  const [address, parameters] = location.hash.slice(2).split('?');
  const [first, name = ''] = address.split('/');
  const [page, section] = pages.get(first) ?? [];
  session.me = await get('/me');
  showAccount();
  for (const anchor of nav.children) anchor.ariaCurrent = anchor.dataset.section === section ? 'page' : null;
  if (!page) return failurePage({ status: 404, message: 'There is no such page.' });
  const query = Object.fromEntries(new URLSearchParams(parameters));
  if (first === 'search' || document.activeElement !== search.elements.q) search.elements.q.value = (first === 'search' && query.q) || '';
  const guard = (hasEdits) => { if (!signal.aborted) guarded = { address: location.href, hasEdits }; };
  return page({ name: decodeURIComponent(name), query, signal, guard, reload: show });
}

// The address that serve prints has a token after the #, which no server is sent. It must not stay in the browser's history.
function takeTokenFromAddress() {
  const [, token] = location.hash.match(/^#token=(\w+)$/) ?? [];
  if (!token) return;
  session.token = token;
  history.replaceState(null, '', '#/');
}

async function mayLeave() {
  return !guarded?.hasEdits() || await confirm('Leave without saving?', 'Your changes to this form are not saved, and would be lost.', 'Leave') === 'yes';
}

// The address has changed by now, so the form's is put back while the question is open.
async function navigate(event) {
  if (!guarded?.hasEdits()) return show(event);
  if (location.href === guarded.address) return null;
  history.pushState(null, '', guarded.address);
  if (!await mayLeave()) return null;
  guarded = null;
  return history.back();
}

async function show(event) {
  guarded = null;
  takeTokenFromAddress();
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  main.ariaBusy = 'true';
  for (const open of document.querySelectorAll('dialog')) open.close();
  const shown = await content(signal).catch((failure) => (failure.status === 401 ? signInPage() : failurePage(failure)));
  if (signal.aborted) return;
  const focused = main.contains(document.activeElement) && document.activeElement.getAttribute('href');
  fill(main, shown).ariaBusy = null;
  document.title = [main.querySelector('h1, h3')?.textContent, 'ingest'].filter(Boolean).join(' · ');
  if (event?.oldURL?.split('?')[0] !== event?.newURL?.split('?')[0]) scrollTo(0, 0);
  // A tab or a filter keeps the keyboard's place; anything else starts at the top of the page.
  const same = [...main.querySelectorAll('nav a')].find((anchor) => anchor.getAttribute('href') === focused);
  (main.querySelector('[autofocus]') ?? same ?? main).focus({ preventScroll: true });
}

function signInPage() {
  const rejected = Boolean(session.token);
  Object.assign(session, { token: null, me: null });
  showAccount();
  const token = h('input', { id: 'token', type: 'password', required: true, autofocus: true, autocomplete: 'off', pattern: '\\s*[!-~]+\\s*' });
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = token.value.trim();
    show();
  };
  return h('form.card.sign-in', { onsubmit },
    h('h1', 'Sign in'),
    rejected && notice('bad', 'That token is not valid', 'It may have been revoked. The one that ingest serve prints ends when it stops.'),
    h('.field', h('label', { for: 'token' }, 'Token'), token, h('p.hint',
      'Open the address that ', h('code', 'ingest serve'), ' printed, or make a token with ',
      h('code', 'ingest token create'), '. It is kept until you close this tab.')),
    h('button.primary', 'Sign in'));
}

async function signOut() {
  if (!await mayLeave()) return;
  session.token = null;
  show();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  dataset.theme = isDark ? 'light' : 'dark';
  localStorage.setItem('theme', dataset.theme);
}

function showAccount() {
  const { me } = session;
  nav.hidden = !me;
  search.hidden = !me;
  fill(account,
    me && h('span.who', me.name, tag(me.role)),
    me && h('button.quiet', { onclick: signOut }, 'Sign out'),
    h('button.quiet.theme', { onclick: switchTheme, 'aria-label': 'Switch between light and dark', title: 'Light or dark' }));
}

if (localStorage.getItem('theme')) document.documentElement.dataset.theme = localStorage.getItem('theme');
document.getElementById('skip').addEventListener('click', () => main.focus());
search.addEventListener('submit', (event) => {
  event.preventDefault();
  go(link('search', '', { q: search.elements.q.value.trim() }));
});
addEventListener('keydown', (event) => {
  if (event.key === '/' && !event.target.closest('input, textarea, select')) {
    event.preventDefault();
    search.elements.q.select();
  }
});
addEventListener('hashchange', navigate);
addEventListener('beforeunload', (event) => { if (guarded?.hasEdits()) event.preventDefault(); });
addEventListener('signedout', () => {
  session.me = null;
  show();
});
setInterval(() => {
  for (const time of document.querySelectorAll('time')) time.textContent = ago(time.dateTime);
}, 20_000);
show();
