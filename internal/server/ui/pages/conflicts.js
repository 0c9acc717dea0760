import { h, link } from '../dom.js';
import { get, path, send } from '../api.js';
import { plural } from '../format.js';
import { action, card, empty, heading, none, notice, toast } from '../widgets.js';
import { linesOf } from './plan.js';

const subject = (conflict) => [conflict.field ?? 'the whole stream', conflict.item].filter(Boolean).join(' ');

// conflictNotice is for every page that shows a stream which is not as its YAML says.
export function conflictNotice(conflicts) {
  return conflicts.length > 0 && notice('warn', `${plural(conflicts.length, 'conflict')} with the YAML`,
    `The file and an edit both changed ${conflicts.map((one) => `${subject(one)} of ${one.stream}`).join(', ')}. The file’s value is not in force.`,
    h('a.button', { href: link('conflicts') }, 'Review'));
}

function conflictCard(conflict, reload) {
  const side = (keep, title, label) => h('.side',
    h('h3', title),
    conflict[keep] === null ? none('Not set') : h('pre', linesOf(conflict[keep]).join('\n')),
    conflict.may_settle && action('button', label, async () => {
      try {
        await send('POST', path`/conflicts/${conflict.id}`, { keep });
        toast(`Settled ${subject(conflict)} of ${conflict.stream}.`);
      } finally {
        reload();
      }
    }));
  return card([`${conflict.stream}: ${subject(conflict)}`, !conflict.may_settle && h('span.muted', 'Ask an admin to settle this one.')],
    h('.sides', side('stored', 'Edited, and in force', 'Keep the edit'), side('written', `In ${conflict.place}`, 'Take the file’s')));
}

export async function conflictsPage({ reload }) {
  const { conflicts } = await get('/conflicts');
  return [
    heading('Conflicts', 'A file and an edit changed the same thing. The rest of the file is applied. An edit that you keep stands until the file changes it again.'),
    conflicts.length > 0 ? conflicts.map((conflict) => conflictCard(conflict, reload)) : card(null, empty('There are no conflicts')),
  ];
}
