import { execFileSync } from 'node:child_process';
import { mkdir, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { detectStripe } from '../../src/linux/stripe.js';
import { KIB, MIB, tmpfsDir, writeTree } from '../io/files.js';
import { tempDir } from '../support/temp.js';

interface Device {
  name: string;
  files: Record<string, string | number>;
  members?: Device[];
  parent?: Device;
}

const queue = (min: number, optimal: number) => ({ 'queue/minimum_io_size': min, 'queue/optimal_io_size': optimal });
const drive = (min = 512, optimal = 512, name = 'nvme0n1'): Device => ({ name, files: queue(min, optimal) });
const drives = (count: number) => Array.from({ length: count }, (_, i) => drive(512, 512, `nvme${i}n1`));
const partition = (parent: Device): Device => ({
  name: `${parent.name}/${parent.name}p1`,
  files: { partition: 1 },
  parent,
});
const volume = (min: number, optimal: number, members: Device[], name = 'dm-0'): Device => ({
  name,
  files: queue(min, optimal),
  members,
});
const md = (level: string, members: Device[], layout = -1, chunk: number | string = 512 * KIB): Device => ({
  name: 'md0',
  files: { 'md/level': level, 'md/chunk_size': chunk, 'md/raid_disks': members.length, 'md/layout': layout },
  members,
});
const raid0 = md('raid0', drives(4));
const striped = (dataDrives: number, layout: string, chunkSize = 512 * KIB, device = 'md0') => ({
  chunkSize,
  dataDrives,
  device,
  layout,
});

/** Detects the stripe of a real directory, through a sysfs in which its device is `device`. */
async function detectOn(device: Device) {
  const sysfs = await tempDir();
  const add = async ({ name, files, members = [], parent }: Device) => {
    const directory = join(sysfs, 'devices', name);
    if (parent) await add(parent);
    await writeTree(directory, files);
    if (!parent) await mkdir(join(directory, 'slaves'), { recursive: true });
    for (const member of members) await symlink(await add(member), join(directory, 'slaves', basename(member.name)));
    return directory;
  };
  const number = execFileSync('mountpoint', [
    '-d',
    execFileSync('stat', ['-c', '%m', sysfs], { encoding: 'utf8' }).trim(),
  ]);
  await mkdir(join(sysfs, 'dev/block'), { recursive: true });
  await symlink(await add(device), join(sysfs, 'dev/block', String(number).trim()));
  return detectStripe(sysfs, { sysfs });
}

test.each([
  ['RAID0', raid0, striped(4, 'raid0')],
  ['RAID0 of partitions', md('raid0', drives(4).map(partition), -1, 256 * KIB), striped(4, 'raid0', 256 * KIB)],
  ['a partition on RAID0', partition(raid0), striped(4, 'raid0')],
  ['linear LVM on RAID0', volume(512 * KIB, 2 * MIB, [raid0]), striped(4, 'raid0')],
  [
    'dm-crypt on LVM on a partition on RAID0',
    volume(512, 0, [volume(512, 0, [partition(raid0)])], 'dm-1'),
    striped(4, 'raid0'),
  ],
  ['striped LVM', volume(256 * KIB, MIB, drives(4)), striped(4, 'striped', 256 * KIB, 'dm-0')],
  ['striped LVM with small chunks', volume(8 * KIB, 32 * KIB, drives(4)), striped(4, 'striped', 8 * KIB, 'dm-0')],
  ['RAID10 near-2', md('raid10', drives(4), 258), striped(2, 'raid10')],
  ['RAID10 near-2 on three drives', md('raid10', drives(3), 258), striped(3, 'raid10')],
  ['RAID10 far-2', md('raid10', drives(4), 513), striped(4, 'raid10')],
  ['RAID5', md('raid5', drives(4), 2), striped(3, 'raid5')],
  ['RAID5 during a reshape', md('raid5', drives(4), 2, '65536 (524288)'), striped(3, 'raid5', 64 * KIB)],
  ['RAID6', md('raid6', drives(4), 2), striped(2, 'raid6')],
  ['a hardware array', drive(256 * KIB, 1536 * KIB, 'sda'), striped(6, 'striped', 256 * KIB, 'sda')],
  [
    'LVM on a hardware array',
    volume(256 * KIB, MIB, [drive(256 * KIB, MIB, 'sda')]),
    striped(4, 'striped', 256 * KIB, 'sda'),
  ],
])('finds the stripe of %s', async (_, device, stripe) => {
  expect(await detectOn(device)).toEqual(stripe);
});

test.each([
  ['RAID1', md('raid1', drives(2), 0, 0)],
  ['linear LVM across three drives', volume(512, 512, drives(3))],
  ['one drive', drive()],
  ['a partition on one drive', partition(drive(512, 0))],
  ['a drive with a preferred size', drive(4 * KIB, 128 * KIB)],
  ['a USB bridge that reports its largest transfer', drive(512, 33_553_920)],
  ['a Ceph volume', drive(64 * KIB, 4 * MIB, 'rbd0')],
  ["a Ceph volume's sizes under another name", drive(64 * KIB, 4 * MIB, 'vda')],
  ['LVM on a Ceph volume with small objects', volume(64 * KIB, MIB, [partition(drive(64 * KIB, MIB, 'rbd1'))])],
  ['nonsense in sysfs', md('raid0', drives(4), -1, 'many')],
])('finds no stripe on %s', async (_, device) => {
  expect(await detectOn(device)).toBeNull();
});

test('finds no stripe without sysfs or without a block device', async () => {
  const dir = await tempDir();
  expect(await detectStripe(dir, { sysfs: join(dir, 'missing') })).toBeNull();
  expect(await detectStripe(await tmpfsDir())).toBeNull();
});

test('a missing path is an error', async () => {
  await expect(detectStripe(join(await tempDir(), 'missing'))).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
});
