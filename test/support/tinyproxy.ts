import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cleanUpLater } from './cleanup.js';
import { freePort, isListening, startServer, stopProcess } from './servers/processes.js';
import { tempDir } from './temp.js';

export const PROXY_PASSWORD = 'hunter2';

/** A real forward proxy on loopback, which reaches nothing but loopback. `settings` are lines of tinyproxy.conf. */
export async function startTinyproxy({ login = false, settings = [] as string[] } = {}) {
  const [dir, port] = [await tempDir(), await freePort()];
  const [config, filter, logFile] = ['tinyproxy.conf', 'filter', 'log'].map((name) => join(dir, name));
  writeFileSync(filter, '^127\\.0\\.0\\.1$\n^localhost$\n');
  const lines = [`Port ${port}`, 'Listen 127.0.0.1', 'LogLevel Connect', `Filter "${filter}"`, 'FilterDefaultDeny Yes'];
  writeFileSync(
    config,
    [...lines, ...(login ? [`BasicAuth backup ${PROXY_PASSWORD}`] : []), ...settings, ''].join('\n'),
  );
  const server = await startServer(['tinyproxy', '-d', '-c', config], { logFile, isReady: () => isListening(port) });
  const stop = () => stopProcess(server, 'SIGKILL');
  cleanUpLater(stop);
  return {
    port,
    address: `http://127.0.0.1:${port}`,
    url: `http://${login ? `backup:${PROXY_PASSWORD}@` : ''}127.0.0.1:${port}`,
    stop,
    /** Each as its method and its target. */
    requests: () => [...readFileSync(logFile, 'utf8').matchAll(/Request \(.*?\): (\S+ \S+)/g)].map(([, line]) => line),
  };
}
