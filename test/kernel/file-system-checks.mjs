import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { push, restore } from '../../dist/index.js';
import { cachedBytes } from '../../dist/io/page-cache.js';
import { evictOwnFile, MIB, mounted, run } from './guest.mjs';

const FILE_SIZES = [0, 3, 512, 8193];
const PAGE_BYTES = 8192;
const SKELETON = '/run/skeleton';
const IMAGE = '/dev/shm/image';
/** The least that mkfs.xfs takes. */
const IMAGE_BYTES = 300 * MIB;

export const fileSystemChecks = {
  'a round trip on tmpfs is exact, and buffered': () =>
    mounted(['-t', 'tmpfs', 'tmpfs'], (dir) => roundTrip(dir, 'buffered')),

  'a round trip from the lower layer of overlayfs to the upper is exact, and direct'() {
    run('modprobe', 'overlay');
    const layers = ['lower', 'upper', 'work'];
    for (const layer of layers) mkdirSync(`/data/overlay/${layer}`, { recursive: true });
    const files = makeCluster('/data/overlay/lower/source');
    const options = layers.map((layer) => `${layer}dir=/data/overlay/${layer}`).join();
    return mounted(['-t', 'overlay', '-o', options, 'overlay'], (dir) => roundTrip(dir, 'direct', files));
  },

  'a round trip on XFS is exact, and direct': () => onLoopDevice('xfs', 512, (dir) => roundTrip(dir, 'direct')),

  'a round trip on btrfs is exact, and direct': () => onLoopDevice('btrfs', 512, (dir) => roundTrip(dir, 'direct')),

  'a round trip on a device with 4096-byte sectors is exact, and direct': () =>
    onLoopDevice('ext4', 4096, (dir) => roundTrip(dir, 'direct')),
};

/** The data directory, the repository and the restore all lie in `dir`. */
async function roundTrip(dir, mode, files = makeCluster(`${dir}/source`)) {
  const [source, copy] = [`${dir}/source`, `${dir}/copy`];
  const largest = [...files.keys()].at(-1);
  run('sync', '--file-system', source);
  evictOwnFile(`${source}/${largest}`);
  // A push refuses a path at which it has seen a repository that is now gone.
  const repo = `${dir}/repository-${randomUUID()}`;
  const options = { readers: 1, pace: 'off' };

  const pushed = await push({ ...options, dir: source, repos: [repo] });
  const restored = await restore({ ...options, dir: copy, repo });

  assert.equal(pushed.postgres.role, 'stopped');
  assert.deepEqual(pushed.damagedPages, []);
  for (const { io, warnings } of [pushed, restored]) {
    const isWarned = warnings.some((warning) => warning.includes('direct I/O does not work'));
    assert.deepEqual({ mode: io.mode, isWarned }, { mode, isWarned: mode !== 'direct' });
  }
  // The mode that is reported must be what the kernel did.
  const uses = await Promise.all([source, copy].map((root) => cachedBytes(`${root}/${largest}`)));
  for (const [path, content] of files) assert.deepEqual(readFileSync(`${copy}/${path}`), content, path);
  run('diff', '--recursive', `${source}/global`, `${copy}/global`);
  assert.deepEqual(
    uses.map((use) => use.cachedBytes > 0),
    [mode !== 'direct', mode !== 'direct'],
  );
}

/** A stopped cluster without its catalogues, which would take minutes. Returns the files that it has instead. */
function makeCluster(dir) {
  if (!existsSync(SKELETON)) {
    mkdirSync(SKELETON);
    run('tar', '-xf', process.env.CLUSTER_TAR, '-C', SKELETON, '--exclude=./base/*', '--exclude=./global/[2-9]*');
  }
  run('cp', '--archive', SKELETON, dir);
  mkdirSync(`${dir}/base/5`);
  // The first page of pg_database has the checksum that any relation's first page needs.
  const page = readFileSync(`${dir}/global/1262`).subarray(0, PAGE_BYTES);
  const files = new Map(
    FILE_SIZES.flatMap((bytes) => [
      [`other-${bytes}`, randomBytes(bytes)],
      [`base/5/${20000 + bytes}`, Buffer.concat([page, Buffer.of(1)], bytes)],
    ]),
  );
  for (const [path, content] of files) writeFileSync(`${dir}/${path}`, content);
  return files;
}

/** In memory, because the modelled drives would take seconds over each mkfs. */
async function onLoopDevice(type, sectorBytes, use) {
  run('modprobe', '-a', 'loop', type);
  writeFileSync(IMAGE, '');
  truncateSync(IMAGE, IMAGE_BYTES);
  const device = run('losetup', '--find', '--show', `--sector-size=${sectorBytes}`, IMAGE).trim();
  try {
    assert.equal(Number(run('blockdev', '--getss', device)), sectorBytes);
    run(`mkfs.${type}`, '-q', device);
    await mounted(['-t', type, device], use);
  } finally {
    run('losetup', '--detach', device);
    rmSync(IMAGE);
  }
}
