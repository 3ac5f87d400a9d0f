import { ensureDebianRoot } from './install-debian.js';
import { runScript } from './run-script.js';

await runScript(async () => console.error(`The .deb is tested in a copy of ${await ensureDebianRoot()}`));
