import base from '../../vitest.config.js';

// Apart from the other tests, because it needs Python packages and etcd. Each test is a whole story.
export default { ...base, test: { ...base.test, include: ['test/patroni/*.patroni.ts'], testTimeout: 900_000 } };
