// A host of its own: a process with another name and another clock, which runs the jobs that it is sent.
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';

let skewMs = 0;
os.hostname = () => process.argv[2];
syncBuiltinESMExports();
const TrueDate = Date;
const now = () => TrueDate.now() + skewMs;
globalThis.Date = new Proxy(TrueDate, {
  construct: (_, parts) => new TrueDate(...(parts.length > 0 ? parts : [now()])),
  get: (_, name) => (name === 'now' ? now : TrueDate[name]),
});

const library = import('../../../dist/index.js');
process.on('message', async ({ id, job, options, skew }) => {
  skewMs = skew;
  try {
    process.send({ id, result: await (await library)[job](options) });
  } catch ({ code, message }) {
    process.send({ id, error: `${code}: ${message}` });
  }
});
