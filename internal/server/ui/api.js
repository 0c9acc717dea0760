import { withQuery } from './dom.js';

// The token lasts as long as the tab. It is no cookie, so no other site can make the browser send it.
export const session = {
  me: null,
  get token() { return sessionStorage.getItem('token'); },
  set token(value) { value ? sessionStorage.setItem('token', value) : sessionStorage.removeItem('token'); },
  get maySteward() { return this.me.highest_role !== 'viewer'; },
};

export class Failure extends Error {
  constructor(status, body) {
    super(body.error);
    this.status = status;
    this.problems = body.problems ?? [];
    this.removes = body.removes ?? 0;
  }
}

// path`/tables/${name}` keeps each value inside its own segment.
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

async function request(address, { headers = {}, ...options }) {
  if (session.token) headers.Authorization = `Bearer ${session.token}`;
  let response;
  try {
    response = await fetch(`api/v1${address}`, { ...options, headers });
  } catch {
    throw new Failure(0, { error: 'The server does not answer. Is ingest serve still running?' });
  }
  if (response.status === 401 && session.me) dispatchEvent(new Event('signedout'));
  if (!response.ok && response.status !== 304) {
    throw new Failure(response.status, await response.json().catch(() => ({ error: `The server answered ${response.status}.` })));
  }
  return response;
}

export async function get(address, parameters) {
  return (await request(withQuery(address, parameters), {})).json();
}

export async function send(method, address, body) {
  return (await request(address, { method, body: JSON.stringify(body), headers: { 'Content-Type': 'application/json' } })).json();
}

// watcher returns a function that fetches an address, and gives null while the answer is the same.
export function watcher(address) {
  let tag;
  return async () => {
    const response = await request(address, { headers: tag ? { 'If-None-Match': tag } : {} });
    tag = response.headers.get('ETag');
    return response.status === 304 ? null : response.json();
  };
}

// every calls tick at intervals while the page is open and in view.
export async function every(milliseconds, signal, tick) {
  for (;;) {
    await new Promise((resolve) => { setTimeout(resolve, milliseconds()); });
    if (signal.aborted) return;
    if (!document.hidden) await tick();
  }
}

export async function download(address, parameters, name) {
  const anchor = document.createElement('a');
  anchor.href = URL.createObjectURL(await (await request(withQuery(address, parameters), {})).blob());
  anchor.download = name;
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}
