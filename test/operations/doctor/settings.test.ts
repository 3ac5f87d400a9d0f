import { expect, test } from 'vitest';
import { checkSettings } from '../../../src/operations/doctor/settings.js';

test.each([
  [0, 'warning'],
  [60, 'ok'],
  [3600, 'warning'],
])("an archive_timeout of %i s, which an idle server's last commit waits for, is %s", (seconds, status) => {
  const findings = checkSettings({ walLevel: 'replica', archiveMode: 'on', archiveTimeoutSeconds: seconds });
  const finding = findings.find(({ check }) => check === 'archive_timeout');
  expect(finding.status).toBe(status);
  if (status !== 'ok') expect(finding.fix).toContain("archive_timeout = '60s'");
});
