import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import type { Bucket } from '../../support/servers/minio-server.js';
import { signed } from '../../support/servers/signature.js';
import { tempDir } from '../../support/temp.js';

const MANUAL = readFileSync(new URL('../../../docs/stores.md', import.meta.url), 'utf8');
const ROLES = ['read', 'append', 'prune'] as const;

/** The bucket's URL for each policy in the manual, with a profile whose keys MinIO holds to that policy. */
export async function urlsByPolicy(bucket: Bucket): Promise<Record<(typeof ROLES)[number], string>> {
  const file = join(await tempDir(), 'credentials');
  const profiles = ROLES.map(async (role) => profileOf(role, await keysFor(bucket, policyOf(role, bucket))));
  await writeFile(file, (await Promise.all(profiles)).join('\n'));
  vi.stubEnv('AWS_SHARED_CREDENTIALS_FILE', file);
  onTestFinished(() => void vi.unstubAllEnvs());
  return Object.fromEntries(ROLES.map((role) => [role, `${bucket.url}&profile=${role}`]));
}

function policyOf(role: string, { bucket, prefix }: Bucket): string {
  const [, json] = new RegExp(`^### ${role}\\n.*?\`\`\`json\\n(.*?)\`\`\``, 'ms').exec(MANUAL);
  return json.replaceAll('BUCKET', bucket).replaceAll('PREFIX', prefix);
}

/** Temporary keys from MinIO, named as a `credential_process` prints them. */
export async function keysFor(bucket: Bucket, Policy: string): Promise<Record<string, string>> {
  const body = String(new URLSearchParams({ Action: 'AssumeRole', Version: '2011-06-15', Policy }));
  const headers = {
    host: new URL(bucket.endpoint).host,
    'content-type': 'application/x-www-form-urlencoded',
    'x-amz-date': new Date().toISOString().replace(/[-:]|\.\d+/g, ''),
    'x-amz-content-sha256': createHash('sha256').update(body).digest('hex'),
  };
  const request = { method: 'POST', url: '/', headers };
  const reply = await fetch(bucket.endpoint, { method: 'POST', headers: signed(request, 'sts', bucket), body });
  const text = await reply.text();
  if (!reply.ok) throw new Error(`MinIO refused the policy: ${text}`);
  const field = (name: string) => new RegExp(`<${name}>(.*)</${name}>`).exec(text)[1];
  return Object.fromEntries(['AccessKeyId', 'SecretAccessKey', 'SessionToken'].map((name) => [name, field(name)]));
}

/** A section of a credentials file. */
export function profileOf(name: string, keys: Record<string, string>): string {
  return [
    `[${name}]`,
    `aws_access_key_id = ${keys.AccessKeyId}`,
    `aws_secret_access_key = ${keys.SecretAccessKey}`,
    `aws_session_token = ${keys.SessionToken}`,
  ].join('\n');
}
