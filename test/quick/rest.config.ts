import base from '../../vitest.config.js';
import quick from './vitest.config.js';

// What `npm test` has left to run after `npm run test:quick`.
export default { ...base, test: { ...base.test, exclude: quick.test.include } };
