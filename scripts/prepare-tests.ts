import { postgresVersions } from '../test/support/servers/tools.js';
import { ensureMinio, ensurePostgres, ensurePrograms, ensureSeaweed, offerSystemdAnalyze } from './install.js';
import { runScript } from './run-script.js';

await runScript(() => {
  ensurePostgres();
  ensureMinio();
  ensureSeaweed();
  ensurePrograms(['openssl', 'strace']);
  offerSystemdAnalyze();
  console.error(`Testing with PostgreSQL ${postgresVersions().join(', ')}`);
});
