import { planSource } from '../backup/read-plans.js';
import { drivesOf } from '../host/block-device.js';
import type { JobTuning } from '../pipeline/budget.js';
import { type Finding, ok, warning } from './finding.js';
import type { Place } from './subject.js';

const KIB = 1024;

/** What a directory lies on, and how a push would read it. */
export async function checkDevice({ path, device }: Place, tuning: JobTuning, repositories: number): Promise<Finding> {
  const { stripe, readSize, readers } = await planSource(
    { dir: path, roots: [], systemId: null },
    tuning,
    repositories,
  );
  const drives = device?.members.length
    ? ` over ${drivesOf(device)
        .map(({ name }) => name)
        .join(', ')}`
    : '';
  const layout = stripe
    ? `a ${stripe.layout ?? 'striped'} stripe of ${stripe.dataDrives} x ${asOption(stripe.chunkSize)}`
    : 'no RAID stripe';
  const plan = `${readers} reader${readers === 1 ? '' : 's'}, ${asOption(readSize)} at a time`;
  const message = `${path} is on ${device ? `${device.name}${drives}` : 'no block device'}, with ${layout}; read plan: ${plan}`;
  if (!stripe || tuning.readSize === undefined || readSize >= stripe.chunkSize * stripe.dataDrives) {
    return ok('device', message);
  }
  return warning(
    'device',
    `${message}, which is less than one stripe and leaves drives idle`,
    `leave out --read-size, or pass --read-size ${asOption(stripe.chunkSize * stripe.dataDrives)}`,
  );
}

function asOption(bytes: number): string {
  return bytes % KIB ** 2 === 0 ? `${bytes / KIB ** 2}MiB` : `${bytes / KIB}KiB`;
}
