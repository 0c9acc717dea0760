// A stream's fields are compared by meaning: neither the order of keys nor a rule's default action counts.
const canonical = (value) => JSON.stringify(value ?? null, (key, part) => {
  if (key === 'action' && part === 'warn') return undefined;
  return part?.constructor === Object ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => a.localeCompare(b))) : part;
});
const same = (a, b) => canonical(a) === canonical(b);
const isNamed = (list) => list == null || (Array.isArray(list) && list.every((item) => item?.name) && new Set(list.map((item) => item.name)).size === list.length);

export function differences(old, next) {
  const names = [...new Set([...Object.keys(old), ...Object.keys(next)])];
  return names.filter((field) => !same(old[field], next[field])).map((field) => ({ field, old: old[field], new: next[field] }));
}

// merged takes my value, but of a list of rules, checks or views only the items that I changed.
function merged(mine, base, theirs) {
  if (![mine, base, theirs].every(isNamed)) return mine;
  const find = (list, name) => list?.find((item) => item.name === name);
  const names = new Set([...theirs ?? [], ...mine ?? []].map((item) => item.name));
  const items = [...names].map((name) => find(same(find(mine, name), find(base, name)) ? theirs : mine, name)).filter(Boolean);
  return items.length > 0 ? items : null;
}

// rebase turns edits of one version of a stream into edits of a later one.
export const rebase = (edits, base, latest) => Object.fromEntries(Object.entries(edits).map(([field, mine]) => [field, merged(mine, base[field], latest[field])]));
