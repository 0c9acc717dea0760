const whole = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

export const count = (n) => whole.format(n ?? 0);
export const brief = (n) => (n < 100_000 ? count(n) : short.format(n));
export const plural = (n, thing, spell = count) => `${spell(n)} ${thing}${n === 1 ? '' : 's'}`;
export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
// sentence leaves a name such as gold.orders or order_id as it is.
export const sentence = (text) => (/^[\w/-]+[._]\w/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const instant = (time) => `${new Date(time).toISOString().slice(0, 19).replace('T', ' ')} UTC`;

// percent never rounds a few failures to none, or nearly all to all.
export function percent(part, total) {
  const share = total ? (100 * (part ?? 0)) / total : 0;
  if (share === 0 || share === 100) return `${share}%`;
  if (share < 0.01) return '<0.01%';
  if (share > 99.9) return '>99.9%';
  return `${share.toFixed(share < 10 ? 2 : 1)}%`;
}

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(n, 1)) / 3));
  return `${(n / 1000 ** power).toFixed(power ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return 'just now';
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}
