import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { coldFile, MIB } from './files.js';

const dist = new URL('../../dist/io/', import.meta.url);
const PRELUDE = `
  const fs = require('node:fs');
  const { once } = require('node:events');
  const { setTimeout: sleep } = require('node:timers/promises');
  const { Worker, parentPort } = require('node:worker_threads');
  const { allocateAligned } = await import('${dist}aligned-buffer.js');
  const { openDirect } = await import('${dist}direct-file.js');
  const { cachedBytes } = await import('${dist}page-cache.js');
  const path = process.env.FILE;
  const link = (fd) => { try { return fs.readlinkSync('/proc/self/fd/' + fd); } catch {} };
  const descriptors = () => fs.readdirSync('/proc/self/fd').filter((fd) => link(fd) === path).length;
  // The addon's threads have no name of their own, and Node has started its pool for the imports above.
  const nodeThreads = fs.readdirSync('/proc/self/task');
  const threads = () => fs.readdirSync('/proc/self/task').filter((task) => !nodeThreads.includes(task)).length;`;
const script = (body: string) => `(async () => { ${PRELUDE} ${body} })()`;

/** Runs `body` in a process of its own, which must exit by itself, and returns what it returned. */
async function inProcess(path: string, body: string) {
  const source = `${script(body)}.then((result) => console.log(JSON.stringify(result)))`;
  const env = { ...process.env, FILE: path, UV_THREADPOOL_SIZE: '4' };
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', source], { env, timeout: 120_000 });
  return JSON.parse(stdout);
}

const BUSY_WORKER = JSON.stringify(
  script(`
    const file = await openDirect(path, { access: 'update' });
    for (let i = 0; i < 8; i++) {
      const buffer = allocateAligned(${2 * MIB}, { shared: i % 4 === 0 });
      (async () => { for (;;) await (i % 2 ? file.write(buffer.subarray(i - 1), 0) : file.read(buffer, 0)); })();
    }
    parentPort.postMessage('busy');`),
);

test("more than four reads run at once while libuv's pool is blocked", async () => {
  const { path } = await coldFile(16 * MIB);
  const result = await inProcess(
    path,
    `require('node:child_process').execFileSync('mkfifo', [path + '.fifo']);
     let unblocked = 0;
     for (let i = 0; i < 4; i++) fs.open(path + '.fifo', 'r', () => unblocked++);
     const file = await openDirect(path);
     const buffers = Array.from({ length: 12 }, () => allocateAligned(file.size));
     const sizes = await Promise.all(buffers.map((buffer) => file.read(buffer, 0)));
     const result = { sizes, threads: threads(), unblocked };
     fs.openSync(path + '.fifo', 'w');
     return result;`,
  );
  expect(result).toMatchObject({ sizes: Array(12).fill(16 * MIB), unblocked: 0 });
  expect(result.threads).toBeGreaterThan(4);
});

test('threads are bounded, end when idle, and come back; an open file does not keep the process alive', async () => {
  const { path } = await coldFile(MIB);
  const result = await inProcess(
    path,
    `const file = await openDirect(path);
     const buffer = allocateAligned(file.size);
     await Promise.all(Array.from({ length: 400 }, () => file.read(buffer, 0)));
     const most = threads();
     while (threads() > 0) await sleep(50);
     return { most, bytes: await file.read(buffer, 0) };`,
  );
  expect(result.bytes).toBe(MIB);
  expect(result.most).toBeLessThanOrEqual(128);
});

test('workers terminated amid reads and writes leave no descriptor and no thread', async () => {
  const { path } = await coldFile(2 * MIB);
  const result = await inProcess(
    path,
    `for (let round = 0; round < 8; round++) {
       await Promise.all([0, 1].map(async () => {
         const worker = new Worker(${BUSY_WORKER}, { eval: true });
         await once(worker, 'message');
         await sleep(round * 3);
         await worker.terminate();
       }));
     }
     return { descriptors: descriptors(), threads: threads() };`,
  );
  expect(result).toEqual({ descriptors: 0, threads: 0 });
});

test('process.exit amid reads and writes is clean', async () => {
  const { path } = await coldFile(2 * MIB);
  const body = `
    await once(new Worker(${BUSY_WORKER}, { eval: true }), 'message');
    const file = await openDirect(path);
    for (let i = 0; i < 8; i++) file.read(allocateAligned(file.size), 0);
    fs.writeSync(1, '"exiting"');
    process.exit(0);`;
  expect(await inProcess(path, body)).toBe('exiting');
});

test("someone else's file can be read, but its cached share is unknown", async () => {
  const body = `
    const buffer = allocateAligned(65536);
    if (process.geteuid() === 0) process.seteuid(65534);
    const file = await openDirect(path);
    return { hasBytes: (await file.read(buffer, 0)) > 0, use: await cachedBytes(path) };`;
  expect(await inProcess('/bin/sh', body)).toEqual({ hasBytes: true, use: null });
});

test('a file is still read where no thread can start', async () => {
  const { path } = await coldFile(MIB);
  const result = await inProcess(
    path,
    `// The limit does not bind root.
     if (process.getuid() === 0) process.setuid(65534);
     require('node:child_process').execFileSync('prlimit', ['--nproc=1', '--pid', String(process.pid)]);
     const file = await openDirect(path);
     const bytes = await file.read(allocateAligned(file.size), 0);
     await file.close();
     return { bytes, threads: threads() };`,
  );
  expect(result).toEqual({ bytes: MIB, threads: 0 });
});
