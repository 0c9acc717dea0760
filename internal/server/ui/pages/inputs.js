// An input is {element, read}. read gives the field's value as the API takes it, or null if it is not set.
import { h } from '../dom.js';
import { select } from '../widgets.js';

const orNull = (items) => (items.length > 0 ? items : null);
const changed = (element) => element.dispatchEvent(new Event('input', { bubbles: true }));

function box(tag, attributes, text, parse) {
  const element = h(tag, { autocomplete: 'off', spellcheck: 'false', ...attributes });
  element.value = text ?? '';
  return { element, read: () => (element.value.trim() === '' ? null : parse(element.value.trim())) };
}

const pieces = (separator) => (text) => text.split(separator).map((piece) => piece.trim()).filter(Boolean);

// repeated is a list of entries that can be added and removed. make gives an entry's {element, read}.
function repeated(noun, items, make) {
  const entries = new Set();
  const list = h('.entries');
  function add(item) {
    const entry = make(item, h('button.quiet', {
      type: 'button', 'aria-label': `Remove this ${noun}`,
      onclick: () => {
        entries.delete(entry);
        entry.element.remove();
        changed(list);
        adder.focus();
      },
    }, 'Remove'));
    entries.add(entry);
    list.append(entry.element);
    return entry.element;
  }
  const adder = h('button', { type: 'button', onclick: () => add({}).querySelector('input').focus() }, `Add a ${noun}`);
  items.forEach(add);
  return { element: h('.repeated', list, adder), read: () => orNull([...entries].map((entry) => entry.read()).filter((item) => item.name || item.expr || item.sql)) };
}

function rule(written, remove) {
  const name = box('input', { name: 'rule-name', placeholder: 'name', 'aria-label': 'Rule name' }, written.name, String);
  const expr = box('textarea.code', { name: 'rule-expr', rows: 1, placeholder: 'amount > 0', 'aria-label': 'Condition that a row must meet' }, written.expr, String);
  const usual = written.name ? written.action ?? 'warn' : 'quarantine';
  const action = select({ name: 'rule-action', 'aria-label': 'Action on failure' }, [...new Set(['warn', 'drop', 'quarantine', 'fail', usual])].map((one) => [one]), usual);
  return {
    element: h('.rule', name.element, expr.element, action, remove),
    read: () => ({ name: name.read(), expr: expr.read(), action: action.value === 'warn' && !written.action ? undefined : action.value }),
  };
}

function goldView(written, remove) {
  const name = box('input', { placeholder: 'name', 'aria-label': 'View name' }, written.name, String);
  const sql = box('textarea.code', { rows: 3, placeholder: 'SELECT …', 'aria-label': 'Query' }, written.sql, String);
  const rules = objects('rule', written.expectations, rule);
  return {
    element: h('.view', h('.actions', name.element, remove), sql.element, rules.element),
    read: () => ({ ...written, name: name.read(), sql: sql.read(), expectations: rules.read() ?? undefined }),
  };
}

function json(attributes, written) {
  return box('textarea.code', { rows: 2, placeholder: '{"name": "value"}', ...attributes }, written == null ? '' : JSON.stringify(written, null, 2), (text) => {
    try {
      return JSON.parse(text);
    } catch (failure) {
      throw new Error(`${attributes.name ?? 'A list'} must be JSON: ${failure.message}`);
    }
  });
}

// objects falls back to JSON for a list that is written as a variable.
function objects(noun, written, make) {
  const items = written ?? [];
  return Array.isArray(items) && items.every((item) => typeof item === 'object') ? repeated(noun, items, make) : json({}, written);
}

export function inputFor(field, written) {
  const attributes = { id: `field-${field.name}`, name: field.name };
  const choices = field.type === 'boolean' ? ['true', 'false'] : field.choices;
  if (choices) {
    const current = written == null ? '' : String(written);
    const options = [...new Set([...choices, current])].filter(Boolean).map((one) => [one]);
    const element = select(attributes, [['', field.default ? `${field.default} (default)` : 'Automatic'], ...options], current);
    return { element, read: () => (element.value === '' ? null : typed(field, element.value)) };
  }
  if (field.name === 'checks') return json({ ...attributes, placeholder: '[{"name": "one_each", "unique": ["id"]}]' }, written);
  if (field.type === 'list of objects') return field.name === 'gold' ? objects('gold view', written, goldView) : objects('rule', written, rule);
  if (field.type.startsWith('map')) return json(attributes, written);
  const texts = [written ?? []].flat().map(String);
  if (field.type === 'list' && field.sql) { // an entry on several lines would be cut in two, so it is edited as JSON
    return texts.some((text) => text.includes('\n')) ? json(attributes, written) : box('textarea.code', { ...attributes, rows: 2, placeholder: 'One on each line' }, texts.join('\n'), pieces('\n'));
  }
  if (field.type === 'list') return box('input', { ...attributes, placeholder: 'a, b' }, texts.join(', '), pieces(','));
  if (field.sql) return box('textarea.code', { ...attributes, rows: field.name === 'sql' ? 6 : 1 }, written, String);
  return box('input', { ...attributes, placeholder: field.default }, written, (text) => typed(field, text));
}

// typed leaves as text whatever is not of the field's type, such as a variable, for the server to judge.
function typed(field, text) {
  if (field.type === 'boolean' && ['true', 'false'].includes(text)) return text === 'true';
  return ['integer', 'number'].includes(field.type) && Number.isFinite(Number(text)) ? Number(text) : text;
}
