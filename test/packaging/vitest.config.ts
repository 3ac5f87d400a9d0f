import base from '../../vitest.config.js';

// Apart from the other tests, because they need what `npm run dist` builds, and root.
const timeouts = { testTimeout: 900_000, hookTimeout: 900_000 };
export default { ...base, test: { ...base.test, include: ['test/packaging/*.package.ts'], ...timeouts } };
