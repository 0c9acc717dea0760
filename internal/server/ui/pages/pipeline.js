import { fill, h, link } from '../dom.js';
import { every, session, watcher } from '../api.js';
import { arrange, draw } from '../dag.js';
import { brief, count, duration, plural, sum } from '../format.js';
import { action, card, empty, heading, needsAttention, notice, outOfDate, run, select, stats, status, tableName, toneOf, when } from '../widgets.js';
import { conflictNotice } from './conflicts.js';

const rowsAtOnce = 12;
const mostOpenTables = 60;
const mostBanners = 2;
const leastColumn = { bronze: 0, silver: 1, view: 1, gold: 2, sink: 2 };
const statusFilters = { '': () => true, attention: needsAttention, running: (name) => name === 'running' };

// related returns the chosen nodes with all that they read and all that reads them.
function related(nodes, chosen) {
  if (chosen.length === nodes.length) return nodes;
  const inputs = new Map(nodes.map((node) => [node.name, node.reads ?? []]));
  const readers = new Map(nodes.map((node) => [node.name, []]));
  for (const [name, reads] of inputs) for (const read of reads) readers.get(read).push(name);
  const [upstream, downstream] = [inputs, readers].map((next) => {
    const found = new Set(chosen.map((node) => node.name));
    for (const name of found) for (const neighbour of next.get(name)) found.add(neighbour);
    return found;
  });
  return nodes.filter((node) => upstream.has(node.name) || downstream.has(node.name));
}

function nodeContent(node) {
  const time = node.last_data && [when(node.last_data), node.seconds > 0 && ` · ${duration(node.seconds)}`];
  return [
    h('.line', tableName(node.name), node.status === 'ok' && status('ok', h('span.unseen', 'Up to date'))),
    h('.line.small',
      h('span', node.layer === 'view' ? 'view' : plural(node.rows, 'row', brief), node.quarantined > 0 && h('span.warn', ` · ${brief(node.quarantined)} held`)),
      node.status === 'ok' ? h('span', time) : status(node.status)),
  ];
}

// Group is one pipeline. It draws only when open, and a screenful at a time, so a thousand streams stay quick.
class Group {
  rows = rowsAtOnce;
  cards = new Map();

  constructor(name) {
    this.name = name;
    this.summary = h('summary', { onclick: () => { this.chosenByHand = true; } });
    this.body = h('div');
    this.element = h('details.card.group', { ontoggle: () => this.draw() }, this.summary, this.body);
  }

  update(nodes, all, open) {
    Object.assign(this, { nodes, all });
    const tones = Map.groupBy(nodes, (node) => toneOf(node.status));
    const among = (tone) => tones.get(tone)?.length ?? 0;
    fill(this.summary,
      h('h2', this.name),
      h('span.muted', `${plural(new Set(nodes.flatMap((node) => node.streams)).size, 'stream')} · ${plural(nodes.length, 'table')}`),
      h('span.spacer'),
      among('busy') > 0 && status('running', `${count(among('busy'))} running`),
      among('bad') > 0 && status('failed', `${count(among('bad'))} failing`),
      among('warn') > 0 && status('stale', plural(among('warn'), 'warning')),
      h('span.meter', ['bad', 'warn', 'busy', 'good', 'quiet'].map((tone) => among(tone) > 0 && h(`i.${tone}`, { style: { flexGrow: among(tone) } }))));
    if (!this.chosenByHand) this.element.open = open;
    this.draw();
  }

  // arranged puts the streams in trouble first, and adds what the pipeline reads from others.
  arranged() {
    const troubled = new Set(this.nodes.filter((node) => needsAttention(node.status)).flatMap((node) => node.streams));
    const rank = (node) => (node.streams.some((stream) => troubled.has(stream)) ? 0 : 1);
    const outside = [...new Set(this.nodes.flatMap((node) => node.reads ?? []))].map((name) => this.all.get(name)).filter((node) => node.pipeline !== this.name);
    const own = this.nodes.toSorted((a, b) => rank(a) - rank(b));
    return arrange([...own, ...outside].map((node) => ({
      id: node.name, least: leastColumn[node.layer], inputs: node.pipeline === this.name ? node.reads ?? [] : [],
    })));
  }

  draw() {
    if (!this.element.open) return;
    const placed = this.arranged();
    const shown = placed.filter((node) => node.row < this.rows);
    // Cards are kept while the layout is, so that a live update takes neither the focus nor a click.
    const layout = JSON.stringify([shown, placed.length]);
    if (layout !== this.layout) {
      this.layout = layout;
      this.cards = new Map(shown.map(({ id }) => [id, h('a', { href: link('table', id) })]));
      const more = () => {
        this.rows += 4 * rowsAtOnce;
        this.draw();
        this.cards.get(placed[shown.length].id)?.focus();
      };
      fill(this.body, draw(shown, ({ id }) => this.cards.get(id)),
        shown.length < placed.length && h('button.more', { onclick: more }, `Show more (${plural(placed.length - shown.length, 'table')} left)`));
    }
    for (const [name, anchor] of this.cards) this.refresh(anchor, this.all.get(name));
  }

  refresh(anchor, node) {
    const state = JSON.stringify(node);
    if (anchor.state === state) return;
    const foreign = node.pipeline !== this.name;
    Object.assign(anchor, {
      state, className: `node layer-${node.layer} is-${toneOf(node.status)}${foreign ? ' foreign' : ''}`,
      title: [node.name, foreign && `In the pipeline ${node.pipeline}`, node.detail].filter(Boolean).join('\n'),
    });
    fill(anchor, nodeContent(node));
  }
}

function summary({ nodes, invalid }) {
  const among = (test) => nodes.filter((node) => test(node.status)).length;
  const [troubled, running, held] = [among(needsAttention) + invalid.filter((row) => !nodes.some((node) => node.streams.includes(row.stream))).length, among(statusFilters.running), sum(nodes, (node) => node.quarantined)];
  return stats(
    ['Streams', count(new Set(nodes.flatMap((node) => node.streams)).size)],
    ['Tables', count(nodes.length)],
    ['Running', count(running), running && 'busy'],
    ['Need attention', count(troubled), troubled && 'bad'],
    ['Rows in quarantine', held ? h('a.plain', { href: link('quarantine') }, count(held)) : '0'],
  );
}

function troubles({ nodes, invalid, refused }) {
  const isTold = (node) => node.status === 'invalid' && invalid.some((row) => node.streams.includes(row.stream));
  return [
    ...refused.slice(0, 1).map(() => ['A file is not applied; its last good version is in force', refused.join('\n')]),
    ...invalid.map((row) => [`${row.stream} is invalid`, row.detail, session.maySteward && link('edit', row.stream)]),
    ...nodes.filter((node) => toneOf(node.status) === 'bad' && !isTold(node))
      .map((node) => [`${node.name} ${node.status === 'failed' ? 'failed' : 'is invalid'}`, node.detail, link('table', node.name)]),
  ].map(([title, detail, href]) => notice('bad', title, detail, href && h('a.button', { href }, 'Open')));
}

function nothingYet() {
  if (session.me.role !== 'admin') return empty('Nothing is granted to you yet', `Ask an admin to add a grant for ${session.me.name} to the metadata.`);
  return empty('No streams yet', 'A stream takes a folder, a topic or a database table through your rules into the lake.',
    h('a.button.primary', { href: link('new') }, 'Add the first stream'));
}

export async function pipelinePage({ query, signal, reload }) {
  const poll = watcher('/graph');
  let graph = await poll();
  let eagerUntil = Date.now() + 3000;
  let banners = mostBanners;
  const groups = new Map();
  const [connection, figures, alerts, list] = [h('div'), h('div'), h('.stack.brief'), h('.stack')];
  const isBlank = () => graph.nodes.length + graph.invalid.length + graph.refused.length + graph.conflicts.length === 0;
  const wasBlank = isBlank();

  const pipelines = [...new Set(graph.nodes.map((node) => node.pipeline))].sort();
  const text = h('input', { type: 'search', name: 'filter', value: query.q, placeholder: 'Filter by table or stream', 'aria-label': 'Filter by table or stream' });
  const pipeline = select({ 'aria-label': 'Pipeline' }, [['', 'All pipelines'], ...pipelines.map((name) => [name])], query.pipeline);
  const state = select({ 'aria-label': 'Status' }, [['', 'Any status'], ['attention', 'Needs attention'], ['running', 'Running']], query.status);

  const isSought = (name) => name.toLowerCase().includes(text.value.trim().toLowerCase());
  const chosenNodes = () => graph.nodes.filter((node) => statusFilters[state.value](node.status) && [node.name, ...node.streams].some(isSought));

  // chosenStreams are those that the filters pick, or null if no filter is set.
  function chosenStreams() {
    if (!text.value.trim() && !pipeline.value && !state.value) return null;
    const nodes = chosenNodes().filter((node) => !pipeline.value || node.pipeline === pipeline.value);
    return [...new Set(nodes.flatMap((node) => (node.runnable ?? []).filter((stream) => isSought(node.name) || isSought(stream))))];
  }
  const runner = action('button.primary', 'Run now', () => run(chosenStreams() ?? []));

  function drawGroups() {
    const streams = chosenStreams();
    Object.assign(runner, { textContent: streams ? `Run now (${plural(streams.length, 'stream')})` : 'Run now', disabled: streams?.length === 0 });
    const nodes = related(graph.nodes, chosenNodes()).filter((node) => !pipeline.value || node.pipeline === pipeline.value);
    const all = new Map(graph.nodes.map((node) => [node.name, node]));
    const calm = (members) => !members.some((node) => needsAttention(node.status));
    const elements = [...Map.groupBy(nodes, (node) => node.pipeline)]
      .sort(([a, first], [b, second]) => calm(first) - calm(second) || a.localeCompare(b, 'en', { numeric: true }))
      .map(([name, members]) => {
        if (!groups.has(name)) groups.set(name, new Group(name));
        groups.get(name).update(members, all, nodes.length <= mostOpenTables || members.length === nodes.length);
        return groups.get(name).element;
      });
    if (elements.length === 0) fill(list, graph.nodes.length > 0 && card(null, empty('No table matches', 'Try a shorter name, or another status.')));
    else if (elements.length !== list.children.length || elements.some((element, i) => element !== list.children[i])) fill(list, elements);
  }

  function drawAll() {
    fill(figures, summary(graph));
    const all = troubles(graph);
    const unfold = () => {
      banners = Infinity;
      drawAll();
    };
    const more = all.length > banners && h('button.link', { onclick: unfold }, `and ${count(all.length - banners)} more`);
    const notices = [conflictNotice(graph.conflicts), ...all.slice(0, banners), more].filter(Boolean);
    if (notices.map((element) => element.textContent).join('') !== alerts.textContent) fill(alerts, notices);
    drawGroups();
  }

  function oninput() {
    history.replaceState(null, '', link('', '', { q: text.value, pipeline: pipeline.value, status: state.value }));
    for (const group of groups.values()) group.chosenByHand = false;
    drawGroups();
  }

  addEventListener('queued', () => { eagerUntil = Date.now() + 5000; }, { signal });
  const isLive = () => Date.now() < eagerUntil || graph.nodes.some((node) => node.status === 'running');
  every(() => (isLive() ? 400 : 1500), signal, async () => {
    try {
      const next = await poll();
      fill(connection);
      graph = next ?? graph;
      if (isBlank() !== wasBlank && !signal.aborted) reload();
      else if (next) drawAll();
    } catch (failure) {
      fill(connection, outOfDate(failure));
    }
  });

  if (wasBlank) return [heading('Pipeline'), connection, card(null, nothingYet())];
  drawAll();
  return [
    heading('Pipeline', null, session.maySteward && [h('a.button', { href: link('new') }, 'New stream'), runner]),
    connection, figures, alerts, h('.toolbar', { oninput }, text, pipelines.length > 1 && pipeline, state), list,
  ];
}
