import { postgresVersions } from '../test/support/servers/tools.js';
import {
  ensureAzurite,
  ensureMinio,
  ensurePostgres,
  ensurePrograms,
  ensureSeaweed,
  ensureTinyproxy,
  offerSystemdAnalyze,
} from './install.js';
import { runScript } from './run-script.js';

await runScript(() => {
  ensurePostgres();
  ensureMinio();
  ensureSeaweed();
  ensureAzurite();
  ensureTinyproxy();
  ensurePrograms(['openssl', 'strace']);
  offerSystemdAnalyze();
  console.error(`Testing with PostgreSQL ${postgresVersions().join(', ')}`);
});
