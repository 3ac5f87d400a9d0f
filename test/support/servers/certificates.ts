import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { successOf } from './processes.js';

/** Writes private.key and public.crt for 127.0.0.1, as MinIO names them, and returns the path of their authority's. */
export async function makeCertificates(dir: string): Promise<string> {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 7';
  // The address is also given as a DNS name because pgBackRest 2.45 looks at nothing else.
  for (const args of [
    '-subj /CN=direct-backup-test-authority -keyout ca.key -out ca.crt',
    '-subj /CN=localhost -keyout private.key -out public.crt -CA ca.crt -CAkey ca.key ' +
      '-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:127.0.0.1',
  ]) {
    await successOf(spawn('openssl', `${request} ${args}`.split(' '), { cwd: dir }));
  }
  return join(dir, 'ca.crt');
}
