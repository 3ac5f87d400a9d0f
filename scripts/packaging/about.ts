import { readFileSync } from 'node:fs';
import { checkoutPath } from '../checkout.js';

const manifest: Record<'name' | 'version' | 'license', string> = JSON.parse(
  readFileSync(checkoutPath('package.json'), 'utf8'),
);

/** What the packages say of themselves. */
export const PACKAGE = {
  name: manifest.name,
  version: manifest.version,
  license: manifest.license,
  date: new Date().toISOString().slice(0, 10),
  maintainer: 'The direct-backup developers',
  summary: 'PostgreSQL backups that stay out of the way',
  description:
    'Backs up PostgreSQL to S3, Azure or a directory with direct I/O, stores only\n' +
    'the pages that changed, archives WAL, and recovers to any moment.',
};
