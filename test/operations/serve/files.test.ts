// The mounts as a file system: a cluster's directory of other files is changed at random, beside a copy in memory.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { beginStory, programsOf } from '../../server/story.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized } from '../../support/soak.js';
import { MIB, noise } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';
import { mountsIn, spoil, startServing } from './scenario.js';

const PAGE = 8192;
const SIZES = {
  large: 24 * MIB + 100,
  a: 3 * MIB,
  b: MIB + 5000,
  'sub/c': 40 * PAGE,
  'sub/d': 10_000,
  e: 77,
  f: 2 * MIB,
};
const STEPS = sized({ slice: 150, soak: 2000 });
/** Past the kernel's cache, so that every call reaches the mount. */
const DIRECT = fs.constants.O_DIRECT | fs.constants.O_RDWR;

let repo: string;
let args: string[];
const original = new Map(Object.entries(SIZES).map(([name, size]) => [name, noise(size, name)]));

beforeAll(async () => {
  const story = await beginStory(DEFAULT_VERSION, { settings: { archive_mode: 'off' } });
  const { dir } = story.cluster;
  await story.cluster.stop();
  fs.mkdirSync(join(dir, 'other/sub'), { recursive: true });
  for (const round of [1, 2]) {
    for (const [name, content] of original) {
      for (let at = 0; at < content.length; at += 37 * PAGE) content[at] = round;
      fs.writeFileSync(join(dir, 'other', name), content);
    }
    await story.backUp();
  }
  repo = story.repo;
  args = ['--repo', repo, '--pg-bin', programsOf(DEFAULT_VERSION)];
});

class Files {
  readonly contents = new Map([...original].map(([name, content]) => [name, Buffer.from(content)]));
  constructor(readonly dir: string) {}

  pathOf = (name: string) => join(this.dir, 'other', name);

  with(name: string, work: (fd: number) => void) {
    // A fill that had ended before its kill is resumed without mounts, and the disk refuses unaligned direct reads.
    const flags = mountsIn(this.dir).length > 0 ? DIRECT : fs.constants.O_RDWR;
    const fd = fs.openSync(this.pathOf(name), flags | fs.constants.O_CREAT);
    try {
      work(fd);
    } finally {
      fs.closeSync(fd);
    }
  }

  resize(name: string, size: number) {
    this.contents.set(name, Buffer.concat([this.contents.get(name) ?? Buffer.alloc(0), Buffer.alloc(1)], size));
  }

  write(name: string, offset: number, data: Buffer) {
    this.with(name, (fd) => fs.writeSync(fd, data, 0, data.length, offset));
    if (offset + data.length > (this.contents.get(name)?.length ?? 0)) this.resize(name, offset + data.length);
    data.copy(this.contents.get(name), offset);
  }

  truncate(name: string, size: number) {
    this.with(name, (fd) => fs.ftruncateSync(fd, size));
    this.resize(name, size);
  }

  remove(name: string) {
    fs.rmSync(this.pathOf(name), { force: true });
    this.contents.delete(name);
  }

  rename(name: string, to: string) {
    fs.renameSync(this.pathOf(name), this.pathOf(to));
    const content = this.contents.get(name);
    this.contents.delete(name);
    this.contents.set(to, content);
  }

  check(name: string, offset = 0, bytes = this.contents.get(name).length + 1) {
    const found = Buffer.alloc(bytes);
    const wanted = this.contents.get(name).subarray(offset, offset + bytes);
    this.with(name, (fd) => expect(fs.readSync(fd, found, 0, bytes, offset)).toBe(wanted.length));
    expect(found.subarray(0, wanted.length).equals(wanted), `${bytes} bytes of ${name} at ${offset}`).toBe(true);
  }

  syncAll() {
    for (const name of this.contents.keys()) this.with(name, fs.fsyncSync);
  }

  checkAll() {
    const names = fs.readdirSync(this.pathOf(''), { recursive: true }).filter((name) => name !== 'sub');
    expect(names.sort()).toEqual([...this.contents.keys()].sort());
    for (const name of this.contents.keys()) this.check(name);
  }

  checkOnDisk() {
    for (const [name, content] of this.contents)
      expect(fs.readFileSync(this.pathOf(name)).equals(content), name).toBe(true);
  }

  changeAtRandom(dice: Dice, steps: number) {
    const small = Object.keys(SIZES).slice(1);
    for (let step = 0; step < steps; step++) {
      const name = dice.oneIn(2) ? 'large' : dice.pick(small);
      const size = this.contents.get(name)?.length;
      const place = (most: number) =>
        dice.oneIn(2) ? dice.between(0, most) : PAGE * dice.between(0, Math.floor(most / PAGE));
      const kind = dice.between(1, name === 'large' ? 20 : 24);
      if (size === undefined || kind <= 8)
        this.write(name, place((size ?? 0) + PAGE), noise(Math.max(1, place(3 * PAGE)), step));
      else if (kind <= 18) this.check(name, place(size), 1 + place(MIB));
      else if (kind <= 22) this.truncate(name, Math.max(0, size + MIB / 2 - place(MIB)));
      else if (kind === 23) this.remove(name);
      else this.rename(name, dice.pick(small));
    }
  }
}

test.for(SEEDS)('a copy holds what was written and stays within its cache, seed %s', async (seed) => {
  const files = new Files(await newPath());
  const { end, ready } = await startServing(files.dir, [...args, '--max-cache', '16MiB']);
  files.checkAll();
  // The descriptor that the command holds leads beneath the mount.
  const pid = fs
    .readFileSync(`/proc/${fs.readFileSync(join(ready.dir, 'postmaster.pid'), 'utf8').split('\n')[0]}/stat`, 'utf8')
    .split(' ')[3];
  const beneath = fs
    .readdirSync(`/proc/${pid}/fd`)
    .map((fd) => `/proc/${pid}/fd/${fd}/large`)
    .find(fs.existsSync);
  expect(fs.statSync(beneath).blocks * 512).toBeLessThanOrEqual(17 * MIB);

  files.changeAtRandom(new Dice(`${seed}`), STEPS);
  files.checkAll();
  fs.renameSync(files.pathOf('sub'), files.pathOf('moved'));
  fs.renameSync(files.pathOf('moved'), files.pathOf('sub'));
  files.checkAll();
  expect((await end('SIGINT')).status).toBe(0);
});

test.for(SEEDS)('what was synced during a fill outlasts each kill, and is there in the end, seed %s', async (seed) => {
  const [files, dice] = [new Files(await newPath()), new Dice(`${seed}`)];
  for (const round of [1, 2]) {
    const { end, ready } = await startServing(files.dir, [...args, '--fill', '--max-read-rate', '15MB/s']);
    expect(ready.resumed).toBe(round > 1);
    files.changeAtRandom(dice, STEPS / 10);
    files.syncAll();
    await end('SIGKILL');
  }
  const { end, filled } = await startServing(files.dir, [...args, '--fill']);
  files.checkAll();
  await filled();
  expect((await end('SIGINT')).status).toBe(0);
  files.checkOnDisk();
});

test('opening, syncing, cutting and writing whole pages fetch nothing, and are not undone by a later download', async () => {
  const files = new Files(await newPath());
  const mends = [await spoil(repo, 'other/a'), await spoil(repo, 'other/f'), await spoil(repo, 'other/sub/c')];
  try {
    const { end, says } = await startServing(files.dir, [...args, '--fill']);
    files.write('a', 3 * PAGE, Buffer.alloc(2 * PAGE));
    files.check('a', 3 * PAGE, 2 * PAGE);
    files.truncate('f', 10 * PAGE);
    files.truncate('f', 2 * MIB);
    files.check('f', 10 * PAGE, MIB);
    files.remove('sub/c');
    files.write('sub/c', 5 * PAGE, noise(100));
    expect(() => files.check('a', 0, PAGE)).toThrow('EIO');
    expect(() => files.write('a', 100, noise(1))).toThrow('EIO');
    files.syncAll();
    await says('the download cannot finish yet');
    await end('SIGKILL');
  } finally {
    for (const mend of mends) mend();
  }
  const { end, filled } = await startServing(files.dir, [...args, '--fill']);
  await filled();
  await end('SIGINT');
  files.checkOnDisk();
});
