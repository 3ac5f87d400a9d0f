import { vi } from 'vitest';
import '../support/file-setup.js';

// The choice of files goes by their imports. This stops a file that gets to a server by some other route.
vi.mock('../support/servers/tools.js', () => {
  throw new Error('test:quick has no servers: import test/support/cluster.ts or s3.ts at the top of the test file');
});
