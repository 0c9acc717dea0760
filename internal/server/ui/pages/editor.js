import { fill, go, h, link } from '../dom.js';
import { Failure, get, path, send, session } from '../api.js';
import { sentence } from '../format.js';
import { action, card, empty, heading, notice, run, toast } from '../widgets.js';
import { conflictNotice } from './conflicts.js';
import { diffSection } from './diff.js';
import { inputFor } from './inputs.js';
import { changeList, planView, problemList } from './plan.js';
import { differences, rebase } from './rebase.js';

const labels = { sql: 'Query', expectations: 'Rules', gold: 'Gold views', cdc_keys: 'CDC keys', scd_type: 'SCD type', cdc_from: 'CDC from' };
const hints = { expectations: 'A row passes a rule only if its condition is true, so NULL fails. Of several failed rules, the strongest action wins.' };
const sections = [
  ['Source', ['name', 'template', 'source', 'format', 'target', 'params', 'sql']],
  ['Quality', ['expectations', 'filter']],
  ['Catalog', ['owner', 'pipeline', 'comment', 'tags', 'schedule', 'freshness']],
];
const wide = ['source', 'sql', 'params', 'expectations', 'filter', 'columns', 'gold', 'checks', 'options', 'schema', 'column_comments', 'target'];

// The fields near the top that each built-in template has no use for. One that is set is always shown.
const unused = {
  medallion: ['sql', 'params', 'target'], raw: ['sql', 'params', 'target', 'expectations', 'filter'], sink: ['sql', 'params', 'expectations'],
  streaming_table: ['params', 'format', 'target'], materialized_view: ['source', 'format', 'params', 'target', 'filter'],
  view: ['source', 'format', 'params', 'target', 'filter', 'expectations'],
};

const withCode = (text) => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

const ownPipeline = ({ places }) => (session.me.role === 'admin' ? null : [...places, ...session.me.grants].find((grant) => grant.pipeline)?.pipeline);

// limits tells a steward, before any typing, where a new stream may come from.
function limits({ places }) {
  if (session.me.role === 'admin') return null;
  if (places.length > 0) return notice('quiet', 'Your sources', places.map((grant) => `For the pipeline ${grant.pipeline}: ${grant.sources.join(', ')}`).join('\n'));
  return notice('warn', 'You can add views, but not a source', 'To add a folder or a topic yourself, ask an admin to list it under sources in your grant.');
}

// Form holds an input for each field that may be set, and knows which have changed.
class Form {
  entries = new Map();

  // edits are values to show in place of the row's.
  constructor(declared, row, edits = {}) {
    this.templates = declared.templates;
    this.written = row?.fields ?? { template: this.templates.find(({ name }) => name === 'medallion')?.name ?? this.templates[0].name, pipeline: ownPipeline(declared) };
    const editable = row ? row.editable : ['name', ...declared.editable];
    for (const field of declared.fields.filter(({ name }) => editable.includes(name))) {
      const choices = field.name === 'template' ? this.templates.map(({ name }) => name) : field.choices;
      const stored = inputFor({ ...field, choices }, this.written[field.name]);
      const input = Object.hasOwn(edits, field.name) ? inputFor({ ...field, choices }, edits[field.name]) : stored;
      const hint = h('p.hint', withCode(hints[field.name] ?? field.doc));
      const label = h('label', { for: input.element.id }, labels[field.name] ?? sentence(field.name.replaceAll('_', ' ')));
      const element = h(`.field${wide.includes(field.name) ? '.wide' : ''}`, label, input.element, hint);
      this.entries.set(field.name, { element, hint, read: input.read, first: JSON.stringify(row ? stored.read() : null) });
    }
    this.followTemplate();
    this.untouched = JSON.stringify(row ? {} : this.changes());
  }

  hasEdits() {
    try {
      return JSON.stringify(this.changes()) !== this.untouched;
    } catch {
      return true; // JSON that is half typed
    }
  }

  followTemplate() {
    const chosen = this.entries.get('template');
    const name = (chosen ? chosen.read() : this.written.template) ?? 'medallion';
    const template = this.templates.find((one) => one.name === name);
    if (chosen && template?.doc) fill(chosen.hint, template.doc, template.params && ` Its params: ${template.params.join(', ')}.`);
    for (const [field, { element }] of this.entries) {
      element.hidden = Object.hasOwn(unused, name) && unused[name].includes(field) && this.written[field] == null;
    }
  }

  // changes leaves out what was not touched, so that variables and masked passwords stay as they are stored.
  changes() {
    const shown = [...this.entries].filter(([, { element }]) => !element.hidden);
    return Object.fromEntries(shown.filter(([, { read, first }]) => JSON.stringify(read()) !== first).map(([name, { read }]) => [name, read()]));
  }

  cards(rulesFirst) {
    const grid = (names) => h('.fields', names.map((name) => this.entries.get(name)?.element));
    const placed = sections.flatMap(([, names]) => names);
    const cards = sections.map(([title, names]) => card(title, grid(names)));
    if (rulesFirst) cards.unshift(...cards.splice(1, 1));
    return [cards, h('details.card', h('summary', h('h2', 'More settings')), grid([...this.entries.keys()].filter((name) => !placed.includes(name))))];
  }
}

export async function editorPage({ name, guard }) {
  const [declared, opened, graph] = await Promise.all([get('/form'), name ? get(path`/streams/${name}`) : null, name ? get('/graph') : null]);
  let row = opened;
  if (row?.editable.length === 0) throw new Failure(403, { error: `You are not a steward of ${name}.` });
  const fault = graph?.invalid.find(({ stream }) => stream === name) ?? graph?.nodes.find((node) => node.status === 'invalid' && node.streams.includes(name));
  let form = new Form(declared, row);
  const [news, inputs] = [h('.contents'), h('.contents', form.cards(Boolean(row)))];
  guard(() => form.hasEdits());
  const [planBody, planActions] = [h('.plan-body', { 'aria-live': 'polite' }), h('.bar.foot')];
  let edits = 0;

  // catchUp puts the edits on top of what someone else has saved since the form was opened. It throws any other failure.
  async function catchUp(failure, fields) {
    const latest = row && failure.status === 409 && await get(path`/streams/${name}`);
    if (!latest || latest.version === row.version) throw failure;
    const theirs = differences(row.fields, latest.fields);
    form = new Form(declared, latest, rebase(fields, row.fields, latest.fields));
    row = latest;
    fill(inputs, form.cards(true));
    fill(news, notice('warn', `${name} was changed while this form was open`, 'The form now has that change and yours. Where both changed the same thing, it has yours.'),
      theirs.length > 0 && card('Changed meanwhile', h('.padded', changeList(theirs))));
    reset();
    await review();
  }

  async function save(fields, andRun) {
    let saved;
    try {
      saved = await (row ? send('PATCH', path`/streams/${name}`, { fields, version: row.version }) : send('POST', '/streams', { fields }));
    } catch (failure) {
      await catchUp(failure, fields);
      toast('Not saved yet, because the stream has changed. Check the new plan.', 'bad');
      return;
    }
    guard(() => false);
    toast(`Saved ${saved.name}.`);
    go(link('', '', { q: saved.name }));
    if (andRun) await run([saved.name], `Saved ${saved.name}.`);
  }

  async function review() {
    const asked = edits;
    let content;
    try {
      const fields = form.changes();
      if (Object.keys(fields).length === 0) {
        fill(planBody, empty('Nothing has changed yet'));
        return;
      }
      const plan = await send('POST', row ? path`/streams/${name}/plan` : '/plan', { fields, version: row?.version }).catch((failure) => {
        if (asked === edits) return catchUp(failure, fields);
        return null;
      });
      if (asked !== edits) return;
      content = [planView(plan), row && plan.problems.length === 0 && plan.class !== 'cosmetic' && diffSection(name, fields)];
      // Only the very fields that were planned can be saved.
      if (plan.problems.length === 0) {
        const runs = (fields.enabled ?? form.written.enabled) !== false;
        fill(planActions, h('.actions', action('button', 'Save', () => save(fields, false)), runs && action('button.primary', 'Save and run', () => save(fields, true))));
        planActions.querySelector('button').focus();
      }
    } catch (failure) {
      content = failure.problems?.length > 0 ? problemList(failure.problems) : notice('bad', 'This cannot be planned', sentence(failure.message));
    }
    fill(planBody, content);
  }

  const reviewer = action('button.primary', 'Review the plan', review);
  function reset() {
    edits += 1;
    form.followTemplate();
    fill(planBody, empty('See what it would do first', 'The plan shows what changes, what lies downstream, and how many stored rows each new rule would reject. It changes nothing.'));
    fill(planActions, h('.actions', reviewer));
  }
  reset();

  const onsubmit = (event) => {
    event.preventDefault();
    reviewer.click();
  };
  return [
    heading(row ? `Edit ${name}` : 'New stream', row?.file && `Declared in ${row.file}. An edit here stands until that file changes the same field.`),
    fault && notice('bad', `${name} is invalid`, fault.detail),
    graph && conflictNotice(graph.conflicts.filter(({ stream }) => stream === name)),
    !row && limits(declared),
    news,
    h('.split.editor',
      h('form.stack', { oninput: reset, onsubmit }, inputs, h('button', { hidden: true })),
      h('aside.card.plan', h('h2', 'Plan'), planBody, planActions)),
  ];
}
