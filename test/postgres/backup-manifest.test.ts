import { readdir, readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { crc32c } from '../../src/common/crc32c.js';
import { encodePath } from '../../src/common/paths.js';
import { BackupManifestEncoder } from '../../src/postgres/backup-manifest.js';
import type { ClusterInfo } from '../../src/postgres/cluster-info.js';
import { CLIENT_VERSIONS, startCluster } from '../support/cluster.js';
import { writeFiles } from './config-files.js';

const ODD_FILES = { 'quote" back\\slash\nnewline': 'a', 'é😀': '', 'latin1-\udce9': 'b' };

async function writeManifest(dir: string, paths: string[], cluster: Partial<ClusterInfo>) {
  const encoder = new BackupManifestEncoder(cluster as ClusterInfo);
  let text = encoder.start();
  for (const path of paths) {
    const location = encodePath(join(dir, path));
    const status = await stat(location);
    if (!status.isFile()) continue;
    text += encoder.file({ path, size: status.size, mtime: status.mtime, crc32c: crc32c(await readFile(location)) });
  }
  await writeFile(join(dir, 'backup_manifest'), text + encoder.end());
}

test.each(CLIENT_VERSIONS)('pg_verifybackup %i accepts the manifest, and notices a change by it', async (version) => {
  const cluster = await startCluster({ version });
  const dir = await cluster.ownedDir();
  await cluster.run('pg_basebackup', ['--pgdata', dir, '--checkpoint=fast', '--no-sync']);
  const [control] = await cluster.sql('SELECT system_identifier FROM pg_control_system()');
  const [range] = JSON.parse(await readFile(join(dir, 'backup_manifest'), 'utf8'))['WAL-Ranges'];
  const paths = [...(await readdir(dir, { recursive: true })), ...Object.keys(ODD_FILES)];
  await writeFiles(dir, ODD_FILES);
  const info = { version, systemId: control?.system_identifier, timeline: 1, startLsn: range['Start-LSN'] };

  for (const stopLsn of [range['End-LSN'], info.startLsn]) {
    await writeManifest(dir, paths, { ...info, stopLsn });
    expect((await cluster.verifyBackup(dir)).stdout).toContain('successfully verified');
  }

  await writeFiles(dir, { 'latin1-\udce9': 'c' });
  await expect(cluster.verifyBackup(dir)).rejects.toThrow('checksum mismatch for file "latin1-');
});
